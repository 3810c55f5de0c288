"""Moves a voxel grid's vertices, one plane of constant x at a time.

A plane's sums fit in a core's cache, so the grid needs no gradient of its own size. And as one
thread does a whole plane, in the records' order, the result does not depend on the threads.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.simd import Vec, load, read, store
from raykiln.ops.cpu.voxels.rows import (
    GridArrays,
    basis_of,
    grid_arrays,
    load_row,
    prefetch_row,
    split_place,
)
from raykiln.ops.voxel_grid import (
    LOG_DENSITY_LIMIT,
    MOMENTS,
    PEAK,
    ROW_WIDTH,
    VoxelGrid,
    aligned_zeros,
)
from raykiln.ops.voxels import GRADIENT, RECORD_WIDTH, WEIGHT, Rates, RmsProp
from raykiln.runtime.threads import run_parts, run_ranges, thread_count

_PREFETCH_AHEAD = 12
_PLANES_PER_TASK = 8
_MOMENTS = MOMENTS.start
_TAIL = RECORD_WIDTH - 8
"""A record's last eight numbers hold its weight and its gradient."""

_spread_record = simd.picker(
    [
        *(GRADIENT.start - _TAIL + lane % 3 for lane in range(PEAK)),
        WEIGHT - _TAIL,
        *range(GRADIENT.start - _TAIL, GRADIENT.stop - _TAIL),
    ]
)
_spread_channels = simd.picker([lane % 3 for lane in range(ROW_WIDTH)])
_last_lane = simd.picker([3])


class _Step(NamedTuple):
    row_rates: np.ndarray
    density_rate: np.float32
    decay: np.float32
    floor: np.float32


class _Sums(NamedTuple):
    """A thread's buffers for one plane. `slots` and `rows` are zero between planes."""

    slots: np.ndarray
    """For each vertex of a plane, its row of `rows`, or 0 if it has not been touched."""
    vertices: np.ndarray
    """The inverse of `slots`."""
    rows: np.ndarray


@kernel
def _sort_by_x(records: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    """A counting sort. The records of cells with x = i end up at order[starts[i]:starts[i + 1]]."""
    planes = len(starts) - 1
    for record in range(len(records)):
        starts[split_place(records[record, 0], planes)[0]] += 1
    for cell in range(planes):
        starts[cell + 1] += starts[cell]
    for record in range(len(records) - 1, -1, -1):
        cell = split_place(records[record, 0], planes)[0]
        starts[cell] -= 1
        order[starts[cell]] = record


@inline
def _add(sums: _Sums, vertex: int, terms: Vec, count: Any) -> Any:
    """With no branch, since whether a vertex is new cannot be predicted."""
    index = np.uint64(vertex)
    known = np.int64(sums.slots[index])
    is_new = np.int64(known == 0)
    slot = known + is_new * count
    sums.slots[index] = slot
    sums.vertices[np.uint64(count)] = vertex
    store(sums.rows, slot * ROW_WIDTH, load_row(sums.rows, slot) + terms)
    return count + is_new


@routine
def _sum_plane(
    grid: GridArrays, plane: int, records: np.ndarray, order: np.ndarray, sums: _Sums
) -> int:
    """Add up the records of the cells on both sides of a plane. Gives the first free slot."""
    _, ny, nz = grid.links.shape
    count = 1
    for number in range(len(order)):
        ahead = read(order, min(number + _PREFETCH_AHEAD, len(order) - 1)) * RECORD_WIDTH
        simd.prefetch(records, ahead)
        simd.prefetch(records, ahead + RECORD_WIDTH - 1)
        start = read(order, number) * RECORD_WIDTH
        j, v = split_place(read(records, start + 1), ny)
        k, w = split_place(read(records, start + 2), nz)
        first = j * nz + k
        for vertex in (plane * ny * nz + first, plane * ny * nz + first + nz):
            simd.prefetch(grid.links, vertex)
            simd.prefetch(grid.log_density, vertex)
        share = np.float32(1) - abs(read(records, start) - np.float32(plane))
        terms = _spread_record(load(records, start + _TAIL, 8) * share) * basis_of(records, start)
        high = terms * v
        low = terms - high
        count = _add(sums, first, low - low * w, count)
        count = _add(sums, first + 1, low * w, count)
        count = _add(sums, first + nz, high - high * w, count)
        count = _add(sums, first + nz + 1, high * w, count)
    return count


@inline
def _clamp(vector: Vec, limit: float) -> Vec:
    return simd.at_most(simd.at_least(vector, -limit), limit)


@routine
def _move_plane(grid: GridArrays, plane: int, sums: _Sums, count: int, step: _Step) -> None:
    _, ny, nz = grid.links.shape
    origin = plane * ny * nz
    rates = load(step.row_rates, 0, ROW_WIDTH)
    most = np.float32((1 - step.decay) ** -0.5)
    for slot in range(1, count):
        ahead = read(sums.vertices, min(slot + _PREFETCH_AHEAD, count - 1))
        prefetch_row(grid.rows, read(grid.links, origin + ahead))
        vertex = read(sums.vertices, slot)
        link = read(grid.links, origin + vertex)
        if link:
            start = link * ROW_WIDTH
            gradient = load(sums.rows, slot * ROW_WIDTH + _MOMENTS, 4)
            squares = gradient * gradient
            moments = squares + (load(grid.rows, start + _MOMENTS, 4) - squares) * step.decay
            scales = 1.0 / simd.sqrt(moments + step.floor * step.floor)
            weight = load(sums.rows, slot * ROW_WIDTH + PEAK, 1)
            peak = simd.at_least(weight, load(grid.rows, start + PEAK, 1))
            moves = _clamp(load_row(sums.rows, slot) * _spread_channels(scales), most)
            store(grid.rows, start, load_row(grid.rows, link) - moves * rates)
            store(grid.rows, start + PEAK, peak)
            store(grid.rows, start + _MOMENTS, moments)
            change = _last_lane(gradient * scales) * step.density_rate
            moved = load(grid.log_density, origin + vertex, 1) - change
            store(grid.log_density, origin + vertex, _clamp(moved, LOG_DENSITY_LIMIT))
        sums.slots[np.uint64(vertex)] = 0
        store(sums.rows, slot * ROW_WIDTH, simd.broadcast(0, ROW_WIDTH))


@kernel
def _descend(
    grid: GridArrays,
    records: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    step: _Step,
    sums: _Sums,
    tickets: np.ndarray,
) -> None:
    while True:
        plane = simd.take_ticket(tickets)
        if plane >= grid.links.shape[0]:
            return
        beside = order[starts[max(plane - 1, 0)] : starts[plane + 1]]
        _move_plane(grid, plane, sums, _sum_plane(grid, plane, records, beside, sums), step)


def descend(grid: VoxelGrid, records: Tensor, rates: Rates, rms: RmsProp) -> None:
    arrays = grid_arrays(grid)
    planes, ny, nz = arrays.links.shape
    starts = np.zeros(planes + 1, np.int64)
    order = np.empty(len(records), np.int32)
    _sort_by_x(array(records), starts, order)
    room = 2 + min(8 * int(np.diff(starts).max()), ny * nz)
    step = _Step(array(rates.row), *map(np.float32, (rates.log_density, *rms)))
    tickets = np.zeros(1, np.int64)

    def work(_: int) -> None:
        rows = array(aligned_zeros((room, ROW_WIDTH), grid.rows.device))
        sums = _Sums(np.zeros(ny * nz, np.int32), np.empty(room, np.int32), rows)
        _descend(arrays, array(records), starts, order, step, sums, tickets)

    run_parts(work, thread_count())


@inline
def _neighbours(shape: tuple[int, int, int], x: int, y: int, z: int) -> tuple[int, ...]:
    """Their flat offsets. Past the grid's faces a vertex is its own, which does not pull."""
    nx, ny, nz = shape
    return (
        -ny * nz * (x > 0),
        ny * nz * (x < nx - 1),
        -nz * (y > 0),
        nz * (y < ny - 1),
        -1 * (z > 0),
        1 * (z < nz - 1),
    )


@kernel
def _smooth(
    grid: GridArrays,
    start: int,
    stop: int,
    row_rates: np.ndarray,
    density_rate: float,
    knee: float,
    parity: int,
) -> None:
    _, ny, nz = grid.links.shape
    rates = load(row_rates, 0, ROW_WIDTH) / knee
    for x in range(start, stop):
        for y in range(ny):
            for z in range((x + y + parity) & 1, nz, 2):
                vertex = (x * ny + y) * nz + z
                link = read(grid.links, vertex)
                if not link:
                    continue
                row = load_row(grid.rows, link)
                log_density = load(grid.log_density, vertex, 1)
                row_pull = simd.broadcast(0, ROW_WIDTH)
                density_pull = simd.broadcast(0, 1)
                for offset in _neighbours(grid.links.shape, x, y, z):
                    other = read(grid.links, vertex + offset)
                    if other:
                        row_pull += _clamp(load_row(grid.rows, other) - row, knee)
                        difference = load(grid.log_density, vertex + offset, 1) - log_density
                        density_pull += _clamp(difference, knee)
                store(grid.rows, link * ROW_WIDTH, row + row_pull * rates)
                store(grid.log_density, vertex, log_density + density_pull * (density_rate / knee))


def smooth(grid: VoxelGrid, rates: Rates, knee: float, parity: int) -> None:
    arrays = grid_arrays(grid)
    numbers = array(rates.row), np.float32(rates.log_density), np.float32(knee), parity

    def work(start: int, stop: int) -> None:
        _smooth(arrays, start, stop, *numbers)

    run_ranges(work, len(arrays.links), _PLANES_PER_TASK)
