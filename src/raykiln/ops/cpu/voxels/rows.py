"""What the voxel kernels share: the grid's arrays, and arithmetic on a whole row as one vector."""

import math
from typing import Any, NamedTuple

import numpy as np

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline
from raykiln.ops.cpu.simd import LANES, Vec, load, read
from raykiln.ops.voxel_grid import PEAK, ROW_WIDTH, VoxelGrid
from raykiln.ops.voxels import DIRECTION

_DIRECTION = DIRECTION.start


class GridArrays(NamedTuple):
    links: np.ndarray
    log_density: np.ndarray
    rows: np.ndarray


def grid_arrays(grid: VoxelGrid) -> GridArrays:
    return GridArrays(array(grid.links), array(grid.log_density), array(grid.rows))


def _linear_factors() -> np.ndarray:
    """(8, 32): two linear forms in (1, x, y, z), whose product is each lane's basis function.

    On the unit sphere every harmonic up to degree 2 is such a product. Lanes past the colour get 1.
    """
    one, x, y, z = np.eye(4)
    linear = CONSTANT_TERM * math.sqrt(3)
    square = CONSTANT_TERM * math.sqrt(15)
    zonal = CONSTANT_TERM * math.sqrt(5) / 2
    terms = [
        (CONSTANT_TERM * one, one),
        (-linear * y, one),
        (linear * z, one),
        (-linear * x, one),
        (square * x, y),
        (-square * y, z),
        (zonal * (math.sqrt(3) * z - one), math.sqrt(3) * z + one),
        (-square * x, z),
        (square / 2 * (x - y), x + y),
    ]
    lanes = [terms[lane // 3] if lane < PEAK else (one, one) for lane in range(ROW_WIDTH)]
    return np.ascontiguousarray(np.reshape(lanes, (ROW_WIDTH, 8)).T, np.float32)


_FACTORS = _linear_factors()


@inline
def _linear_form(first: int, x: float, y: float, z: float) -> Vec:
    form = load(_FACTORS, first * ROW_WIDTH, ROW_WIDTH)
    form += load(_FACTORS, (first + 1) * ROW_WIDTH, ROW_WIDTH) * x
    form += load(_FACTORS, (first + 2) * ROW_WIDTH, ROW_WIDTH) * y
    return form + load(_FACTORS, (first + 3) * ROW_WIDTH, ROW_WIDTH) * z


@inline
def basis_of(records: np.ndarray, start: int) -> Vec:
    """What each number of a row is multiplied by, along the direction of the record at `start`."""
    x = read(records, start + _DIRECTION)
    y = read(records, start + _DIRECTION + 1)
    z = read(records, start + _DIRECTION + 2)
    return _linear_form(0, x, y, z) * _linear_form(4, x, y, z)


@inline
def split_place(place: Any, vertices: int) -> tuple[Any, Any]:
    """Along an axis with so many vertices: a place's cell, and how far into it. Safe with NaN."""
    last = np.float32(vertices - 2)
    cell = np.int64(min(place, last) if place > 0 else np.float32(0))
    return cell, place - np.float32(cell)


@inline
def load_row(rows: np.ndarray, link: int) -> Vec:
    return load(rows, link * ROW_WIDTH, ROW_WIDTH)


@inline
def prefetch_row(rows: np.ndarray, link: int) -> None:
    simd.prefetch(rows, link * ROW_WIDTH)
    simd.prefetch(rows, link * ROW_WIDTH + LANES)
