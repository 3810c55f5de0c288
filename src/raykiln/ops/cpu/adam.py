"""Sparse Adam on a CPU.

Each thread takes whole levels of a hash table: it scatters into a buffer of one level, then
sweeps that buffer. No atomics are needed, and the result does not depend on the thread count.
"""

import threading
from collections.abc import Callable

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

_CHUNK = 2**18
_scratch = threading.local()


@routine
def _sweep(
    values: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    step: AdamStep,
    clear: bool,
) -> None:
    """A cache line at a time. Lines with no gradient cost one load."""
    for at in range(0, len(gradient), LANES):
        slope = load(gradient, at, LANES)
        touched = slope != 0.0
        if not simd.mask_bits(touched):
            continue
        value, old_square = load(values, at, LANES), load(square, at, LANES)
        new_square = old_square + (slope * slope - old_square) * (1 - step.beta2)
        store(square, at, simd.where(touched, new_square, old_square))
        if step.beta1:
            old_mean = load(mean, at, LANES)
            slope = old_mean + (slope - old_mean) * (1 - step.beta1)
            store(mean, at, simd.where(touched, slope, old_mean))
        change = slope * step.rate / (simd.sqrt(new_square) + step.epsilon)
        store(values, at, value - simd.where(touched, change, 0.0))
        if clear:
            store(gradient, at, simd.broadcast(0.0, LANES))


_update = kernel(_sweep.py_func)


@routine
def _update_level(
    rows: np.ndarray,
    level: int,
    samples: SampleGradients,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    step: AdamStep,
    piece: tuple[int, int],
    corners: Corners,
    buffer: np.ndarray,
) -> None:
    """Update piece (i of n) of a level. `buffer` is zero before and after."""
    size = rows[level, COUNT] * FEATURES
    for part in range(len(samples.counts)):
        count = min(samples.counts[part], samples.points.shape[2])
        features = samples.features[part, level]
        scatter_level(rows, level, samples.points[part], features, count, corners, buffer[:size])
    first = size // LANES * piece[0] // piece[1] * LANES
    last = size // LANES * (piece[0] + 1) // piece[1] * LANES
    at = rows[level, START] * FEATURES + first
    _sweep(state[0][at:], buffer[first:last], state[1][at:], state[2][at:], step, True)
    for at in range(last, size + first, LANES):
        store(buffer, at % size, simd.broadcast(0.0, LANES))


@kernel
def _update_levels(
    rows: np.ndarray,
    samples: SampleGradients,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    step: AdamStep,
    pieces: int,
    counter: np.ndarray,
    corners: Corners,
    buffer: np.ndarray,
) -> None:
    """Take pieces of levels until none is left. The fine levels, which take longest, go first."""
    while True:
        job = simd.take_ticket(counter)
        if job >= len(rows) * pieces:
            return
        level, piece = len(rows) - 1 - job // pieces, (job % pieces, pieces)
        _update_level(rows, level, samples, state, step, piece, corners, buffer)


def _own_scratch(size: int) -> tuple[Corners, np.ndarray]:
    """This thread's, with a buffer of at least `size` floats."""
    if len(getattr(_scratch, "buffer", ())) < size:
        _scratch.corners = new_corners()
        _scratch.buffer = array(table_zeros((size,), torch.device("cpu")))
    return _scratch.corners, _scratch.buffer


def _flat(values: Tensor, moments: Tensor) -> tuple[np.ndarray, ...]:
    each = array(moments).reshape(len(moments), -1)
    return array(values).reshape(-1), each[0], each[-1]


def sparse_adam(values: Tensor, gradient: Tensor, moments: Tensor, step: AdamStep) -> None:
    (flat, mean, square), slopes = _flat(values, moments), array(gradient).reshape(-1)
    whole = len(flat) - len(flat) % LANES

    def work(start: int, stop: int) -> None:
        _update(*(part[start:stop] for part in (flat, slopes, mean, square)), step, False)

    run_ranges(work, whole, _CHUNK)
    if whole < len(flat):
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
    rows, state = array(layout.rows), _flat(table, moments)
    arrays = SampleGradients(*map(array, samples))  # type: ignore[arg-type]
    # With threads to spare, several scatter the same level and each sweeps a piece of it.
    pieces = max(1, thread_count() // layout.levels)
    counter, size = np.zeros(1, np.int64), max(rows[:, COUNT].tolist()) * FEATURES

    def drain() -> None:
        _update_levels(rows, arrays, state, step, pieces, counter, *_own_scratch(size))

    # One thread does the other work first, and then joins the rest.
    work = [*[drain] * (thread_count() - 1), beside, drain]
    run_parts(lambda part: work[part](), len(work))
