"""What this machine can do at best, on all threads: the yardsticks of step.py."""

import time

import numpy as np
import torch

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, kernel
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.runtime.memory import table_zeros
from raykiln.runtime.threads import run_parts, thread_count

CHAINS = 8 * LANES if simd.WIDE_REGISTERS else 4 * LANES
"""Floats in flight: eight registers, which hides the latency."""


@kernel
def _multiply_add(values, turns):
    sums = load(values, 0, CHAINS)
    factor = read(values, CHAINS)
    for _ in range(turns):
        sums = sums * factor + factor
    store(values, 0, sums)


@kernel
def _stream(values):
    for at in range(0, len(values), LANES):
        store(values, at, load(values, at, LANES) + 1.0)


@kernel
def _fetch(values, places):
    sums = simd.broadcast(0.0, 8)
    for place in places:
        sums += load(values, place, 8)
    return simd.total(sums)


def _rate(work, amount_each):
    """The best of several tries; the first compiles."""
    times = []
    for _ in range(8):
        start = time.perf_counter()
        run_parts(work, thread_count())
        times.append(time.perf_counter() - start)
    return amount_each * thread_count() / min(times)


def _floats(size):
    return array(table_zeros((size // 4,), torch.device("cpu")))


def flops():
    turns = 5_000_000
    return _rate(lambda _: _multiply_add(np.zeros(CHAINS + 1, "f4"), turns), 2 * CHAINS * turns)


def bandwidth(size):
    """Bytes read plus bytes written in a second, sweeping `size` bytes in place."""
    parts = [_floats(size // thread_count() // 64 * 64) for _ in range(thread_count())]
    return _rate(lambda part: _stream(parts[part]), 2 * parts[0].nbytes)


def random_loads(size):
    """Independent loads of two neighbouring table entries in a second, from `size` bytes."""
    table = _floats(size)
    count = 2_000_000
    places = 4 * np.random.default_rng(0).integers(
        len(table) // 4 - 1, size=(thread_count(), count)
    )
    return _rate(lambda part: _fetch(table, places[part]), count)
