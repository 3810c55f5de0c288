"""Sorting each tile's pairs, by a merge sort in which every key finds its own place.

Keys all differ, so a key's place is the number of smaller ones. In a short run it counts them.
When two sorted runs are merged, it finds by bisection how many the other run has.
"""

import triton
import triton.language as tl

from raykiln.ops.cuda.splat.pairs import own_pairs

_LAST_KEY = tl.constexpr(2**63 - 1)


@triton.jit
def _sort_runs(source: tl.tensor, target: tl.tensor, count: tl.tensor, RUN: tl.constexpr) -> None:
    first = tl.full((), 0, tl.int32)
    while first < count:
        place = first + tl.arange(0, RUN)
        keys = tl.load(source + place, place < count, other=_LAST_KEY)
        smaller = tl.sum((keys[:, None] < keys[None, :]).to(tl.int32), axis=0)
        tl.store(target + first + smaller, keys, place < count)
        first += RUN


@triton.jit
def _merge_runs(
    source: tl.tensor, target: tl.tensor, count: tl.tensor, run: tl.tensor, KEYS: tl.constexpr
) -> None:
    """`run`, the length of the sorted runs, is a power of two."""
    first = tl.full((), 0, tl.int32)
    while first < count:
        place = first + tl.arange(0, KEYS)
        real = place < count
        keys = tl.load(source + place, real, other=0)
        other_start = (place & -run) ^ run
        other_length = tl.where(real, tl.minimum(count - other_start, run), 0)
        smaller = tl.full((KEYS,), 0, tl.int32)
        stride = run
        while stride > 0:
            beyond = smaller + stride
            probe = tl.load(source + other_start + beyond - 1, beyond <= other_length, _LAST_KEY)
            smaller = tl.where(probe < keys, beyond, smaller)
            stride //= 2
        tl.store(target + (place & ~run) + smaller, keys, real)
        first += KEYS


@triton.jit(do_not_specialize=["capacity"])
def sort_kernel(
    keys: tl.tensor,
    starts: tl.tensor,
    capacity: tl.tensor,
    splats: tl.tensor,
    RUN: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """`keys` is (2, capacity). The passes go back and forth between its two rows."""
    first, end, _ = own_pairs(starts, capacity)
    count = end - first
    newest = capacity.to(tl.int64)
    _sort_runs(keys + first, keys + newest + first, count, RUN)
    run = tl.full((), RUN, tl.int32)
    while run < count:
        tl.debug_barrier()
        _merge_runs(keys + newest + first, keys + (capacity - newest) + first, count, run, KEYS)
        newest = capacity - newest
        run *= 2
    tl.debug_barrier()
    while first < end:
        pair = first + tl.arange(0, KEYS)
        key = tl.load(keys + newest + pair, pair < end)
        tl.store(splats + pair, key.to(tl.int32), pair < end)
        first += KEYS
