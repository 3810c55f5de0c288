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
TILE = 128
"""Points that pass through the encoding and the networks together."""
_CHUNK = 32 * TILE
_AHEAD = 12
"""Points whose cells are on their way from memory while one is used."""
_CACHED_ENTRIES = 2**15
"""A level no larger than this stays in cache, so prefetching it is a waste."""


class Corners(NamedTuple):
    """Scratch for a tile of points on one level. A cell has four edges along x."""

    edges: np.ndarray
    """int32 (4, TILE): where in the level each edge's pair of entries starts, in floats."""
    weights: np.ndarray
    """(5, TILE): the bilinear weight of each edge, then the fraction along x."""


def new_corners() -> Corners:
    return Corners(np.zeros((4, TILE), np.int32), np.zeros((5, TILE), np.float32))


@inline
def _split(points: np.ndarray, at: int, cells: int) -> tuple[Vec, Vec]:
    unit = simd.at_most(simd.at_least(load(points, at, LANES), 0.0), 1.0)
    position = unit * (cells - 1) + 0.5
    whole = simd.to_int(position)
    return whole, position - simd.to_float(whole)


@routine
def _find_corners(
    rows: np.ndarray, level: int, points: np.ndarray, first: int, count: int, corners: Corners
) -> None:
    """`points` is (3, a multiple of 16)."""
    cells, a, b = rows[level, CELLS], rows[level, STRIDE_Y], rows[level, STRIDE_Z]
    mask, pitch = rows[level, MASK], points.shape[1]
    for at in range(0, count, LANES):
        x, along_x = _split(points, first + at, cells)
        y, along_y = _split(points, pitch + first + at, cells)
        z, along_z = _split(points, 2 * pitch + first + at, cells)
        base = x + y * a + z * b
        store(corners.edges, at, (base & mask) * FEATURES)
        store(corners.edges, TILE + at, ((base + a) & mask) * FEATURES)
        store(corners.edges, 2 * TILE + at, ((base + b) & mask) * FEATURES)
        store(corners.edges, 3 * TILE + at, ((base + a + b) & mask) * FEATURES)
        store(corners.weights, at, (1.0 - along_y) * (1.0 - along_z))
        store(corners.weights, TILE + at, along_y * (1.0 - along_z))
        store(corners.weights, 2 * TILE + at, (1.0 - along_y) * along_z)
        store(corners.weights, 3 * TILE + at, along_y * along_z)
        store(corners.weights, 4 * TILE + at, along_x)


@inline
def _prefetch_cell(entries: np.ndarray, start: int, corners: Corners, point: int) -> None:
    """Both ends of each pair, since one in four spans two cache lines, and those loads are slow."""
    for edge in range(4):
        at = start + read(corners.edges, edge * TILE + point % TILE)
        simd.prefetch(entries, at)
        simd.prefetch(entries, at + PAIR - 1)


@routine
def encode_tile(
    rows: np.ndarray,
    table: np.ndarray,
    points: np.ndarray,
    first: int,
    count: int,
    corners: Corners,
    out: np.ndarray,
) -> None:
    """Write the features of up to TILE points, from column `first`, to the rows of `out`."""
    width = len(rows) * FEATURES
    for level in range(len(rows)):
        _find_corners(rows, level, points, first, count, corners)
        start, is_large = rows[level, START] * FEATURES, rows[level, COUNT] > _CACHED_ENTRIES
        for point in range(_AHEAD if is_large else 0):
            _prefetch_cell(table, start, corners, point)
        for point in range(count):
            if is_large:
                _prefetch_cell(table, start, corners, point + _AHEAD)
            pair = simd.broadcast(0.0, PAIR)
            for edge in range(4):
                at = edge * TILE + point
                pair += load(table, start + read(corners.edges, at), PAIR) * read(
                    corners.weights, at
                )
            left, right = simd.low_half(pair), simd.high_half(pair)
            along_x = read(corners.weights, 4 * TILE + point)
            store(out, point * width + level * FEATURES, left + (right - left) * along_x)


@routine
def scatter_level(
    rows: np.ndarray,
    level: int,
    points: np.ndarray,
    features: np.ndarray,
    count: int,
    corners: Corners,
    out: np.ndarray,
) -> None:
    """Add the feature gradients (count, 4) of `points` to `out`, one level's gradient."""
    for first in range(0, count, TILE):
        size = min(TILE, count - first)
        _find_corners(rows, level, points, first, size, corners)
        for point in range(size if rows[level, COUNT] > _CACHED_ENTRIES else 0):
            _prefetch_cell(out, 0, corners, point)
        for point in range(size):
            gradient = load(features, (first + point) * FEATURES, FEATURES)
            right = gradient * read(corners.weights, 4 * TILE + point)
            pair = simd.join(gradient - right, right)
            for edge in range(4):
                at = read(corners.edges, edge * TILE + point)
                share = pair * read(corners.weights, edge * TILE + point)
                store(out, at, load(out, at, PAIR) + share)


@kernel
def _encode(
    rows: np.ndarray,
    table: np.ndarray,
    points: np.ndarray,
    first: int,
    corners: Corners,
    out: np.ndarray,
) -> None:
    for at in range(0, len(out), TILE):
        encode_tile(rows, table, points, first + at, min(TILE, len(out) - at), corners, out[at:])


_scatter = kernel(scatter_level.py_func)


def _columns(points: Tensor) -> np.ndarray:
    columns = torch.zeros(3, len(points) + -len(points) % LANES)
    columns[:, : len(points)] = points.T
    return array(columns)


def forward(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    out = torch.empty(len(points), layout.width)
    grid, columns = (array(layout.rows), array(table)), _columns(points)

    def encode(start: int, stop: int) -> None:
        _encode(*grid, columns, start, new_corners(), array(out)[start:stop])

    run_ranges(encode, len(points), _CHUNK)
    return out


def backward(points: Tensor, gradient: Tensor, layout: GridLayout) -> Tensor:
    out = torch.zeros(layout.entries, FEATURES)
    rows, columns = array(layout.rows), _columns(points)

    def scatter(level: int) -> None:
        features = array(gradient[:, level * FEATURES : (level + 1) * FEATURES].contiguous())
        entries = array(out)[rows[level, START] :][: rows[level, COUNT]]
        _scatter(rows, level, columns, features, len(points), new_corners(), entries)

    run_parts(scatter, layout.levels)
    return out
