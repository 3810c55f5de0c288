"""Listing each tile's splats, near first.

There is no sort of the whole frame, which would be hard to share among threads. Each *range* of
splats lists its own pairs by tile. Then each tile gathers its pairs from all the ranges, and sorts
them while they are in cache.
"""

from typing import NamedTuple

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.simd import read
from raykiln.ops.cpu.splat.tickets import on_all_threads, own_scratch
from raykiln.ops.splat_records import Bins, Projected, View, Workspace
from raykiln.runtime.threads import thread_count

TILE_SHIFT = 5
TILE_SIDE = 1 << TILE_SHIFT
"""A tile then has 64 blocks of 4×4 pixels, which is one bit of a word for each."""

_MOST_PAIRS = 2**28
_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
_KEY, _SPLAT, _SLOT = range(3)


class Ranges(NamedTuple):
    splats: int
    length: int
    """Splats in all, and in each."""
    ends: np.ndarray
    """(ranges, tiles + 1): where in `pairs` each range's pairs for each tile begin and end."""
    pairs: np.ndarray
    """(pairs, 3): the bits of the distance, which sort as it does; the splat; the slot."""


@inline
def splats_of(ranges: Ranges, number: int) -> tuple[int, int]:
    """A range's first splat, and the one after its last."""
    first = min(number * ranges.length, ranges.splats)
    return first, min(first + ranges.length, ranges.splats)


@inline
def _tile_box(boxes: np.ndarray, splat: int) -> tuple[int, int, int, int]:
    count = boxes.shape[1]
    return (
        read(boxes, splat) >> TILE_SHIFT,
        read(boxes, count + splat) >> TILE_SHIFT,
        read(boxes, 2 * count + splat) + TILE_SIDE - 1 >> TILE_SHIFT,
        read(boxes, 3 * count + splat) + TILE_SIDE - 1 >> TILE_SHIFT,
    )


@routine
def count_slots(boxes: np.ndarray, first: int, last: int, offsets: np.ndarray) -> int:
    """Fill offsets[first : last + 1], counting from zero, and give the total."""
    total = 0
    for splat in range(first, last):
        offsets[np.uint32(splat)] = total
        left, top, right, bottom = _tile_box(boxes, splat)
        total += (right - left) * (bottom - top)
    offsets[last] = total
    return total


@kernel
def _count_all_slots(boxes: np.ndarray, offsets: np.ndarray) -> int:
    return count_slots(boxes, np.int64(0), boxes.shape[1], offsets)


@routine
def _count_by_tile(boxes: np.ndarray, first: int, last: int, across: int, ends: np.ndarray) -> None:
    """Mark only each box's corners, then sum along rows and columns: no loop depends on a box."""
    tiles = len(ends) - 1
    for tile in range(tiles + 1):
        ends[tile] = 0
    for splat in range(first, last):
        left, top, right, bottom = _tile_box(boxes, splat)
        inside = right < across
        ends[np.uint32(top * across + left)] += 1
        ends[np.uint32(min(bottom * across + left, tiles))] -= 1
        ends[np.uint32(top * across + right if inside else tiles)] -= 1
        ends[np.uint32(min(bottom * across + right, tiles) if inside else tiles)] += 1
    for row in range(0, tiles, across):
        running = 0
        for tile in range(row, row + across):
            running += ends[tile]
            ends[tile] = running + (ends[tile - across] if row else 0)


@routine
def list_range(
    projected: Projected, offsets: np.ndarray, across: int, ranges: Ranges, number: int
) -> None:
    boxes = projected.boxes
    keys = projected.distances.view(np.int32)  # type: ignore[call-overload]
    pairs = ranges.pairs
    first, last = splats_of(ranges, number)
    ends = ranges.ends[number]
    _count_by_tile(boxes, first, last, across, ends)
    # ends[tile + 1] starts at the tile's beginning, and has reached its end when all is listed.
    running = offsets[last]
    for tile in range(len(ends) - 2, -1, -1):
        running -= ends[tile]
        ends[tile + 1] = running
    ends[0] = running
    for splat in range(first, last):
        left, top, right, _ = _tile_box(boxes, splat)
        tile = top * across + left
        row_end = top * across + right
        for slot in range(read(offsets, splat), read(offsets, splat + 1)):
            pair = np.uint32(read(ends, tile + 1))
            ends[np.uint32(tile + 1)] = pair + 1
            pairs[pair, _KEY] = read(keys, splat)
            pairs[pair, _SPLAT] = splat
            pairs[pair, _SLOT] = slot
            tile += 1
            wraps = tile == row_end
            tile += wraps * (across - (right - left))
            row_end += wraps * across


@kernel
def _list_pairs(
    projected: Projected, offsets: np.ndarray, across: int, ranges: Ranges, counter: np.ndarray
) -> None:
    while True:
        number = simd.take_ticket(counter)
        if number >= len(ranges.ends):
            return
        list_range(projected, offsets, across, ranges, number)


@routine
def _radix_pass(source: np.ndarray, target: np.ndarray, shift: int, places: np.ndarray) -> None:
    for digit in range(_DIGITS):
        places[digit] = 0
    for item in source:
        places[np.uint32(item >> shift & _DIGITS - 1)] += 1
    running = 0
    for digit in range(_DIGITS):
        count = places[digit]
        places[digit] = running
        running += count
    for item in source:
        own = np.uint32(item >> shift & _DIGITS - 1)
        target[np.uint32(places[own])] = item
        places[own] += 1


@routine
def _insertion_sort(items: np.ndarray) -> None:
    for count in range(1, len(items)):
        item = read(items, count)
        place = count
        while place and read(items, place - 1) >> 32 > item >> 32:
            items[np.uint32(place)] = read(items, place - 1)
            place -= 1
        items[np.uint32(place)] = item


@routine
def sort_tile(
    ranges: Ranges, tile: int, splats: np.ndarray, slots: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill `splats` and `slots`, which are as long as the tile's list.

    An item is a key, less the tile's least, above the pair's place. Both sorts are stable.
    """
    pairs = ranges.pairs
    count = len(splats)
    items = scratch[_DIGITS : _DIGITS + count]
    spare = scratch[_DIGITS + count : _DIGITS + 2 * count]
    filled = 0
    least = np.int64(2**31)
    most = np.int64(0)
    for ends in ranges.ends:
        for place in range(ends[tile], ends[tile + 1]):
            key = np.int64(read(pairs, 3 * place + _KEY))
            least = min(least, key)
            most = max(most, key)
            items[np.uint32(filled)] = key << 32 | place
            filled += 1
    if count < _DIGITS // 8:
        _insertion_sort(items)
    else:
        for index in range(count):
            items[index] -= least << 32
        shift = 0
        while most - least >> shift:
            _radix_pass(items, spare, 32 + shift, scratch)
            items, spare = spare, items
            shift += _DIGIT_BITS
    for index in range(count):
        place = read(items, index) & 0xFFFFFFFF
        splats[index] = read(pairs, 3 * place + _SPLAT)
        slots[index] = read(pairs, 3 * place + _SLOT)


@kernel
def _sort_tiles(ranges: Ranges, out: Bins, counter: np.ndarray, scratch: np.ndarray) -> None:
    while True:
        tile = simd.take_ticket(counter)
        if tile >= len(out.starts) - 1:
            return
        own = slice(out.starts[tile], out.starts[tile + 1])
        sort_tile(ranges, tile, out.splats[own], out.slots[own], scratch)


def new_sorting_space(size: int) -> np.ndarray:
    return np.empty(_DIGITS + 2 * size, np.int64)


@inline
def tile_grid(view: View) -> tuple[int, int]:
    """The number of tiles across, and in all."""
    across = -(-view.width // TILE_SIDE)
    return across, across * -(-view.height // TILE_SIDE)


def require_few_pairs(count: int, view: View) -> None:
    if count > _MOST_PAIRS:
        raise RaykilnError(
            f"These splats are too large to draw at {view.width}×{view.height}: they meet "
            f"{count:,} tiles in all, and the limit is {_MOST_PAIRS:,}. If they came from a file, "
            "its scales may be stored as sizes where the format has logarithms."
        )


def bin_splats(projected: Projected, view: View, space: Workspace) -> Bins:
    tables = Projected._make(map(array, projected))
    splat_count = len(tables.distances)
    offsets = space.empty("offsets", splat_count + 1, dtype=torch.int32)
    count = _count_all_slots(tables.boxes, array(offsets))
    require_few_pairs(count, view)
    across, tiles = tile_grid.py_func(view)
    range_count = 4 * thread_count()
    ranges = Ranges(
        splats=splat_count,
        length=-(-splat_count // range_count),
        ends=np.empty((range_count, tiles + 1), np.int32),
        pairs=array(space.empty("pairs", count, 3, dtype=torch.int32)),
    )
    on_all_threads(
        lambda counter: _list_pairs(tables, array(offsets), across, ranges, counter), range_count
    )
    starts = (ranges.ends - ranges.ends[:, :1]).sum(0, dtype=np.int32)
    splats, slots = space.empty("listed", 2, count, dtype=torch.int32)
    bins = Bins(TILE_SIDE, torch.from_numpy(starts), splats, slots, offsets)
    arrays = bin_arrays(bins)
    longest = int(np.diff(starts).max())
    on_all_threads(
        lambda counter: _sort_tiles(
            ranges, arrays, counter, own_scratch(new_sorting_space, longest)
        ),
        tiles,
    )
    return bins


def bin_arrays(bins: Bins) -> Bins:
    """The same record of NumPy arrays, for a kernel."""
    return Bins._make([bins.tile_side, *map(array, bins[1:])])


def longest_first(bins: Bins) -> np.ndarray:
    """The tiles in the order in which threads should take them, so that all end together."""
    return np.argsort(-np.diff(array(bins.starts)))
