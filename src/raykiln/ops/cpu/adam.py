"""Sparse Adam on a CPU.

Each thread takes whole levels of a hash table: it scatters into a buffer of one level, then
sweeps that buffer. No atomics are needed, and the result does not depend on the thread count.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.adam import AdamStep, SampleGradients
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.hashgrid import COUNT, START, Corners, new_corners, scatter_level
from raykiln.ops.cpu.jit import array, kernel, routine
from raykiln.ops.cpu.simd import LANES, load, store
from raykiln.ops.hashgrid import FEATURES, GridLayout
from raykiln.ops.reference import adam as reference
from raykiln.runtime.memory import table_zeros
from raykiln.runtime.threads import run_parts, run_ranges, thread_count

_VALUES_PER_TASK = 2**18
_per_thread = threading.local()


class _State(NamedTuple):
    """Parameters and their two moments, all flat."""

    values: np.ndarray
    mean: np.ndarray
    square: np.ndarray


class _Scratch(NamedTuple):
    corners: Corners
    gradient: np.ndarray
    """Of one level. It is zero between uses."""


@routine
def _sweep(state: _State, start: int, gradient: np.ndarray, step: AdamStep, clear: bool) -> None:
    """Update the values from `start` on, a cache line at a time.

    A line with no gradient costs one load. With `clear`, the gradient is left at zero.
    """
    values = state.values[start:]
    mean = state.mean[start:]
    square = state.square[start:]
    for at in range(0, len(gradient), LANES):
        direction = load(gradient, at, LANES)
        touched = direction != 0.0
        if not simd.mask_bits(touched):
            continue
        value = load(values, at, LANES)
        old_square = load(square, at, LANES)
        new_square = old_square + (direction * direction - old_square) * (1 - step.beta2)
        simd.store_where(touched, square, at, new_square)
        if step.beta1:
            old_mean = load(mean, at, LANES)
            direction = old_mean + (direction - old_mean) * (1 - step.beta1)
            simd.store_where(touched, mean, at, direction)
        change = direction * step.rate / (simd.sqrt(new_square) + step.epsilon)
        store(values, at, value - simd.where(touched, change, 0.0))
        if clear:
            store(gradient, at, simd.broadcast(0.0, LANES))


_update = kernel(_sweep.py_func)


@routine
def _scatter_samples(
    levels: np.ndarray, level: int, samples: SampleGradients, scratch: _Scratch
) -> None:
    gradient = scratch.gradient[: levels[level, COUNT] * FEATURES]
    for part in range(len(samples.counts)):
        count = min(samples.counts[part], samples.points.shape[2])
        points = samples.points[part]
        features = samples.features[part, level]
        scatter_level(levels, level, points, features, count, scratch.corners, gradient)


@kernel
def _update_levels(
    levels: np.ndarray,
    samples: SampleGradients,
    state: _State,
    step: AdamStep,
    pieces: int,
    next_task: np.ndarray,
    scratch: _Scratch,
) -> None:
    """Take pieces of levels until none is left. The fine levels, which take longest, go first."""
    while True:
        task = simd.take_ticket(next_task)
        if task >= len(levels) * pieces:
            return
        level = len(levels) - 1 - task // pieces
        piece = task % pieces
        _scatter_samples(levels, level, samples, scratch)
        size = levels[level, COUNT] * FEATURES
        first = size // LANES * piece // pieces * LANES
        end = size // LANES * (piece + 1) // pieces * LANES
        start = levels[level, START] * FEATURES + first
        _sweep(state, start, scratch.gradient[first:end], step, True)
        for at in range(end, size + first, LANES):  # the pieces that other threads sweep
            store(scratch.gradient, at % size, simd.broadcast(0.0, LANES))


def _own_scratch(size: int) -> _Scratch:
    """This thread's, with room for at least `size` floats."""
    if not hasattr(_per_thread, "scratch") or len(_per_thread.scratch.gradient) < size:
        gradient = array(table_zeros((size,), torch.device("cpu")))
        _per_thread.scratch = _Scratch(new_corners(), gradient)
    return _per_thread.scratch


def _flat_state(values: Tensor, moments: Tensor) -> _State:
    flat_moments = array(moments).reshape(len(moments), -1)
    return _State(array(values).reshape(-1), mean=flat_moments[0], square=flat_moments[-1])


def sparse_adam(values: Tensor, gradient: Tensor, moments: Tensor, step: AdamStep) -> None:
    state = _flat_state(values, moments)
    flat_gradient = array(gradient).reshape(-1)
    whole = len(flat_gradient) - len(flat_gradient) % LANES

    def work(start: int, stop: int) -> None:
        _update(state, start, flat_gradient[start:stop], step, False)

    run_ranges(work, whole, _VALUES_PER_TASK)
    if whole < len(flat_gradient):  # the last few values do not fill a vector
        tail = moments.view(len(moments), -1)[:, whole:]
        reference.sparse_adam(values.view(-1)[whole:], gradient.view(-1)[whole:], tail, step)


def scatter_adam(
    table: Tensor,
    layout: GridLayout,
    samples: SampleGradients,
    moments: Tensor,
    step: AdamStep,
    beside: Callable[[], None],
) -> None:
    levels = array(layout.rows)
    state = _flat_state(table, moments)
    arrays = SampleGradients._make(map(array, samples))
    # With threads to spare, several scatter the same level and each sweeps a piece of it.
    pieces = max(1, thread_count() // layout.levels)
    next_task = np.zeros(1, np.int64)
    largest = max(levels[:, COUNT].tolist()) * FEATURES

    def update() -> None:
        _update_levels(levels, arrays, state, step, pieces, next_task, _own_scratch(largest))

    # One thread does the other work first, and then joins the rest.
    tasks = [update] * (thread_count() - 1) + [beside, update]
    run_parts(lambda number: tasks[number](), len(tasks))
