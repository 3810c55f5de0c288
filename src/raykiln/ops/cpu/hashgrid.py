"""Hash encoding on a CPU.

Indices and weights are worked out for 16 points at a time, one point a lane. The loads then run
point by point: two neighbouring entries are one 8-lane vector. Work goes level by level, so
that nearby points find their cells still in cache.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.simd import LANES, Vec, load, read, store
from raykiln.ops.hashgrid import FEATURES, GridLayout
from raykiln.runtime.threads import run_parts, run_ranges

CELLS, STRIDE_Y, STRIDE_Z, MASK, START, COUNT = range(6)
"""The columns of `GridLayout.rows`."""
PAIR = 2 * FEATURES
"""The floats of two entries that are neighbours along x."""
CHUNK = 128
"""Points that pass through the encoding and the networks together."""
_POINTS_PER_TASK = 32 * CHUNK
_PREFETCH_AHEAD = 12
"""Points whose cells are on their way from memory while one is used."""
_CACHED_ENTRIES = 2**15
"""A level no larger than this stays in cache, so prefetching it is a waste."""


class Corners(NamedTuple):
    """Scratch for a chunk of points on one level. A cell has four edges along x."""

    edges: np.ndarray
    """int32 (4, CHUNK): where in the level each edge's pair of entries starts, in floats."""
    weights: np.ndarray
    """(5, CHUNK): the bilinear weight of each edge, then the fraction along x."""


def new_corners() -> Corners:
    return Corners(np.zeros((4, CHUNK), np.int32), np.zeros((5, CHUNK), np.float32))


@inline
def _split(points: np.ndarray, at: int, cells: int) -> tuple[Vec, Vec]:
    """The cell of each of 16 coordinates, and the fraction of the way across it."""
    unit = simd.at_most(simd.at_least(load(points, at, LANES), 0.0), 1.0)
    position = unit * (cells - 1) + 0.5
    whole = simd.to_int(position)
    return whole, position - simd.to_float(whole)


@routine
def _find_corners(
    levels: np.ndarray, level: int, points: np.ndarray, first: int, count: int, corners: Corners
) -> None:
    """`points` is (3, a multiple of 16)."""
    cells = levels[level, CELLS]
    stride_y = levels[level, STRIDE_Y]
    stride_z = levels[level, STRIDE_Z]
    mask = levels[level, MASK]
    pitch = points.shape[1]
    for at in range(0, count, LANES):
        x, along_x = _split(points, first + at, cells)
        y, along_y = _split(points, pitch + first + at, cells)
        z, along_z = _split(points, 2 * pitch + first + at, cells)
        base = x + y * stride_y + z * stride_z
        store(corners.edges, at, (base & mask) * FEATURES)
        store(corners.edges, CHUNK + at, ((base + stride_y) & mask) * FEATURES)
        store(corners.edges, 2 * CHUNK + at, ((base + stride_z) & mask) * FEATURES)
        store(corners.edges, 3 * CHUNK + at, ((base + stride_y + stride_z) & mask) * FEATURES)
        store(corners.weights, at, (1.0 - along_y) * (1.0 - along_z))
        store(corners.weights, CHUNK + at, along_y * (1.0 - along_z))
        store(corners.weights, 2 * CHUNK + at, (1.0 - along_y) * along_z)
        store(corners.weights, 3 * CHUNK + at, along_y * along_z)
        store(corners.weights, 4 * CHUNK + at, along_x)


@inline
def _prefetch_cell(entries: np.ndarray, start: int, corners: Corners, point: int) -> None:
    """Both ends of each pair, since one in four spans two cache lines, and those loads are slow."""
    for edge in range(4):
        at = start + read(corners.edges, edge * CHUNK + point % CHUNK)
        simd.prefetch(entries, at)
        simd.prefetch(entries, at + PAIR - 1)


@routine
def encode_chunk(
    levels: np.ndarray,
    table: np.ndarray,
    points: np.ndarray,
    first: int,
    count: int,
    corners: Corners,
    out: np.ndarray,
) -> None:
    """Write the features of up to CHUNK points, from column `first`, to the rows of `out`."""
    width = len(levels) * FEATURES
    for level in range(len(levels)):
        _find_corners(levels, level, points, first, count, corners)
        start = levels[level, START] * FEATURES
        is_large = levels[level, COUNT] > _CACHED_ENTRIES
        for point in range(_PREFETCH_AHEAD if is_large else 0):
            _prefetch_cell(table, start, corners, point)
        for point in range(count):
            if is_large:
                _prefetch_cell(table, start, corners, point + _PREFETCH_AHEAD)
            pair = simd.broadcast(0.0, PAIR)
            for edge in range(4):
                at = edge * CHUNK + point
                entries = load(table, start + read(corners.edges, at), PAIR)
                pair += entries * read(corners.weights, at)
            left = simd.low_half(pair)
            right = simd.high_half(pair)
            along_x = read(corners.weights, 4 * CHUNK + point)
            store(out, point * width + level * FEATURES, left + (right - left) * along_x)


@routine
def scatter_level(
    levels: np.ndarray,
    level: int,
    points: np.ndarray,
    features: np.ndarray,
    count: int,
    corners: Corners,
    out: np.ndarray,
) -> None:
    """Add the feature gradients (count, 4) of `points` to `out`, one level's gradient."""
    for first in range(0, count, CHUNK):
        size = min(CHUNK, count - first)
        _find_corners(levels, level, points, first, size, corners)
        for point in range(size if levels[level, COUNT] > _CACHED_ENTRIES else 0):
            _prefetch_cell(out, 0, corners, point)
        for point in range(size):
            gradient = load(features, (first + point) * FEATURES, FEATURES)
            right = gradient * read(corners.weights, 4 * CHUNK + point)
            pair = simd.join(gradient - right, right)
            for edge in range(4):
                at = read(corners.edges, edge * CHUNK + point)
                added = pair * read(corners.weights, edge * CHUNK + point)
                store(out, at, load(out, at, PAIR) + added)


@routine
def differentiate_points(
    levels: np.ndarray,
    level_count: int,
    table: np.ndarray,
    points: np.ndarray,
    count: int,
    gradients: np.ndarray,
    corners: Corners,
    out: np.ndarray,
) -> None:
    """The gradients of a chunk's points, from those of their features on the first few levels.

    `out` is (CHUNK, 3, PAIR). Adding up its last axis is left to the caller, who does it once.
    """
    width = len(levels) * FEATURES
    for at in range(0, count * 3 * PAIR, PAIR):
        store(out, at, simd.broadcast(0.0, PAIR))
    for level in range(level_count):
        _find_corners(levels, level, points, 0, count, corners)
        start = levels[level, START] * FEATURES
        cells = np.float32(levels[level, CELLS] - 1)
        for point in range(count):
            low_low = load(table, start + read(corners.edges, point), PAIR)
            high_low = load(table, start + read(corners.edges, CHUNK + point), PAIR)
            low_high = load(table, start + read(corners.edges, 2 * CHUNK + point), PAIR)
            high_high = load(table, start + read(corners.edges, 3 * CHUNK + point), PAIR)
            along_both = read(corners.weights, 3 * CHUNK + point)
            along_y = read(corners.weights, CHUNK + point) + along_both
            along_z = read(corners.weights, 2 * CHUNK + point) + along_both
            twist = high_high - low_high - high_low + low_low
            by_y = high_low - low_low + twist * along_z
            by_z = low_high - low_low + twist * along_y
            pair = low_low + (high_low - low_low) * along_y + by_z * along_z

            gradient = load(gradients, point * width + level * FEATURES, FEATURES) * cells
            right = gradient * read(corners.weights, 4 * CHUNK + point)
            shared = simd.join(gradient - right, right)
            at = point * 3 * PAIR
            store(out, at, load(out, at, PAIR) + pair * simd.join(0.0 - gradient, gradient))
            store(out, at + PAIR, load(out, at + PAIR, PAIR) + by_y * shared)
            store(out, at + 2 * PAIR, load(out, at + 2 * PAIR, PAIR) + by_z * shared)


@kernel
def _encode(
    levels: np.ndarray,
    table: np.ndarray,
    points: np.ndarray,
    first: int,
    corners: Corners,
    out: np.ndarray,
) -> None:
    for at in range(0, len(out), CHUNK):
        encode_chunk(
            levels, table, points, first + at, min(CHUNK, len(out) - at), corners, out[at:]
        )


_scatter = kernel(scatter_level.py_func)


def _columns(points: Tensor) -> np.ndarray:
    """(3, N), padded to whole vectors."""
    columns = torch.zeros(3, len(points) + -len(points) % LANES)
    columns[:, : len(points)] = points.T
    return array(columns)


def forward(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    out = torch.empty(len(points), layout.width)
    levels = array(layout.rows)
    columns = _columns(points)

    def encode(start: int, stop: int) -> None:
        _encode(levels, array(table), columns, start, new_corners(), array(out)[start:stop])

    run_ranges(encode, len(points), _POINTS_PER_TASK)
    return out


def backward(points: Tensor, gradient: Tensor, layout: GridLayout) -> Tensor:
    out = torch.zeros(layout.entries, FEATURES)
    levels, columns = array(layout.rows), _columns(points)

    def scatter(level: int) -> None:
        features = array(gradient[:, level * FEATURES : (level + 1) * FEATURES].contiguous())
        entries = array(out)[levels[level, START] :][: levels[level, COUNT]]
        _scatter(levels, level, columns, features, len(points), new_corners(), entries)

    run_parts(scatter, layout.levels)
    return out
