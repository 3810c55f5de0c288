"""Rays through a voxel grid: their colours, and the records of their gradients.

A packet of rays first finds its visible samples, from the density alone. Only then are the
samples coloured, so by that time it is known which rows to fetch.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.march import (
    MARCHER_FIELDS,
    MarchArrays,
    RayArrays,
    find_pending,
    march_arrays,
    ray_arrays,
    start_ray,
)
from raykiln.ops.cpu.maths import exp, sigmoid
from raykiln.ops.cpu.simd import LANES, Vec, load, read, store
from raykiln.ops.cpu.voxels.rows import (
    GridArrays,
    basis_of,
    grid_arrays,
    load_row,
    prefetch_row,
    split_place,
)
from raykiln.ops.fused import Batch
from raykiln.ops.voxel_grid import VoxelGrid
from raykiln.ops.voxels import DIRECTION, GRADIENT, RECORD_WIDTH, WEIGHT, Sampling
from raykiln.runtime.threads import run_ranges

_RAYS_PER_TASK = 512
_SAMPLES_PER_CALL = 8192
"""A kernel returns once it has this many, so that its buffers have a size that is known."""
_PACKET_SAMPLES = 256
_PREFETCH_AHEAD = 4

_DIRECTION = DIRECTION.start
_GRADIENT = GRADIENT.start
_LANE_BITS = (1 << np.arange(LANES)).astype(np.int32)
_IS_RGB = np.array([1, 1, 1, 0], np.float32)
_MARCHER = np.dtype(MARCHER_FIELDS, align=True)

# Adding up a row's nine terms: three at a time, twice.
_third_0, _third_1, _third_2 = (
    simd.picker([first + min(lane, 8) for lane in range(LANES)]) for first in (0, 9, 18)
)
_term_0, _term_1, _term_2 = (simd.picker(range(first, first + 4)) for first in (0, 3, 6))


class _Plan(NamedTuple):
    grid: GridArrays
    march: MarchArrays
    length: np.float32
    """Of a march step."""
    faintest: np.float32
    stop: np.float32


class _Space(NamedTuple):
    """A task's own buffers."""

    marcher: np.ndarray
    block: np.ndarray
    """(6, 16): the x, y, z, t, optical depth and alpha of a block of march steps."""
    ends: np.ndarray
    """For each ray of the task, where its samples end."""
    records: np.ndarray
    colours: np.ndarray
    """(samples, 4)"""
    passing: np.ndarray
    """(samples, 3): t, optical depth, and the transmittance behind it."""


class _Loss(NamedTuple):
    targets: np.ndarray
    backgrounds: np.ndarray
    weights: np.ndarray
    huber: np.float32
    errors: np.ndarray


@inline
def _lerp(low: Vec, high: Vec, share: Any) -> Vec:
    return low + (high - low) * share


@inline
def _split_places(places: Vec, vertices: int) -> tuple[Vec, Vec]:
    cells = simd.floor(simd.at_most(simd.at_least(places, 0.0), vertices - 2))
    return simd.to_int(cells), places - cells


@inline
def _density_along_z(values: np.ndarray, mask: Vec, first: Vec, share: Vec) -> Vec:
    low = simd.gather_where(mask, values, first, 0.0)
    return _lerp(low, simd.gather_where(mask, values, first + 1, 0.0), share)


@inline
def _look_at_block(plan: _Plan, ray: Any, block: np.ndarray) -> int:
    """Fill `block` for the ray's pending steps, and give a bit for each that is not too faint."""
    values = plan.grid.log_density
    nx, ny, nz = values.shape
    scale = plan.march.resolution / 2
    t = load(plan.march.edges, ray.block, LANES) + (ray.enter + ray.jitter * plan.length)
    x = (t * ray.dx + ray.x) * scale + (nx - 1) / 2
    y = (t * ray.dy + ray.y) * scale + (ny - 1) / 2
    z = (t * ray.dz + ray.z) * scale + (nz - 1) / 2
    i, u = _split_places(x, nx)
    j, v = _split_places(y, ny)
    k, w = _split_places(z, nz)
    first = (i * ny + j) * nz + k
    second = first + ny * nz
    mask = (load(_LANE_BITS, 0, LANES) & ray.pending) != 0
    low = _lerp(
        _density_along_z(values, mask, first, w), _density_along_z(values, mask, first + nz, w), v
    )
    high = _lerp(
        _density_along_z(values, mask, second, w), _density_along_z(values, mask, second + nz, w), v
    )
    depth = exp(_lerp(low, high, u)) * plan.length
    alpha = 1.0 - exp(0.0 - depth)
    store(block, 0, x)
    store(block, LANES, y)
    store(block, 2 * LANES, z)
    store(block, 3 * LANES, t)
    store(block, 4 * LANES, depth)
    store(block, 5 * LANES, alpha)
    return simd.mask_bits(mask & (alpha > plan.faintest))


@routine
def _find_samples(plan: _Plan, ray: Any, space: _Space, count: int) -> int:
    """Append a ray's visible samples to the `count` that there are, and give the new count."""
    block = space.block
    records = space.records
    transmittance = np.float32(1)
    while transmittance and find_pending(ray, plan.march):
        bits = _look_at_block(plan, ray, block)
        while bits and transmittance:
            lane = np.uint64(simd.lowest_bit(bits))
            bits &= bits - 1
            behind = transmittance - transmittance * block[5, lane]
            behind = behind if behind >= plan.stop else np.float32(0)
            sample = np.uint64(count)  # unsigned, to spare the tests for a negative index
            records[sample, 0] = block[0, lane]
            records[sample, 1] = block[1, lane]
            records[sample, 2] = block[2, lane]
            records[sample, _DIRECTION] = ray.dx
            records[sample, _DIRECTION + 1] = ray.dy
            records[sample, _DIRECTION + 2] = ray.dz
            records[sample, _DIRECTION + 3] = 0
            records[sample, WEIGHT] = transmittance - behind
            space.passing[sample, 0] = block[3, lane]
            space.passing[sample, 1] = block[4, lane] if behind else np.float32(0)
            space.passing[sample, 2] = behind
            _prefetch_links(plan.grid.links, records, count)
            transmittance = behind
            count += 1
    return count


@inline
def _locate(links: np.ndarray, records: np.ndarray, sample: int) -> tuple[int, float, float, float]:
    """The flat index of a sample's first corner, and how far past it the sample is."""
    nx, ny, nz = links.shape
    i, u = split_place(read(records, sample * RECORD_WIDTH), nx)
    j, v = split_place(read(records, sample * RECORD_WIDTH + 1), ny)
    k, w = split_place(read(records, sample * RECORD_WIDTH + 2), nz)
    return (i * ny + j) * nz + k, u, v, w


@inline
def _prefetch_links(links: np.ndarray, records: np.ndarray, sample: int) -> None:
    _, ny, nz = links.shape
    first = _locate(links, records, sample)[0]
    for offset in (0, nz, ny * nz, ny * nz + nz):
        simd.prefetch(links, first + offset)


@inline
def _row_along_z(grid: GridArrays, first: int, share: float) -> Vec:
    low = load_row(grid.rows, read(grid.links, first))
    return _lerp(low, load_row(grid.rows, read(grid.links, first + 1)), share)


@routine
def _shade(grid: GridArrays, space: _Space, start: int, stop: int) -> None:
    """Find the colours of these samples."""
    _, ny, nz = grid.links.shape
    records = space.records
    for sample in range(start - _PREFETCH_AHEAD, stop):
        if sample + _PREFETCH_AHEAD < stop:
            ahead = _locate(grid.links, records, sample + _PREFETCH_AHEAD)[0]
            for offset in (0, nz, ny * nz, ny * nz + nz):
                prefetch_row(grid.rows, read(grid.links, ahead + offset))
                prefetch_row(grid.rows, read(grid.links, ahead + offset + 1))
        if sample < start:
            continue
        first, u, v, w = _locate(grid.links, records, sample)
        second = first + ny * nz
        low = _lerp(_row_along_z(grid, first, w), _row_along_z(grid, first + nz, w), v)
        high = _lerp(_row_along_z(grid, second, w), _row_along_z(grid, second + nz, w), v)
        products = _lerp(low, high, u) * basis_of(records, sample * RECORD_WIDTH)
        thirds = _third_0(products) + _third_1(products) + _third_2(products)
        store(space.colours, 4 * sample, _term_0(thirds) + _term_1(thirds) + _term_2(thirds))
    for first in range(4 * start, 4 * stop, LANES):
        store(space.colours, first, sigmoid(load(space.colours, first, LANES)))


@kernel
def _trace(plan: _Plan, rays: RayArrays, start: int, stop: int, space: _Space) -> int:
    """Find and colour the samples of the rays from `start` on. Gives how many rays that was."""
    ray = space.marcher[0]
    count = shaded = 0
    for index in range(start, stop):
        start_ray(ray, rays, index, plan.march)
        count = _find_samples(plan, ray, space, count)
        space.ends[index - start] = count
        is_last = index == stop - 1 or count >= _SAMPLES_PER_CALL
        if is_last or count - shaded >= _PACKET_SAMPLES:
            _shade(plan.grid, space, shaded, count)
            shaded = count
        if is_last:
            return index + 1 - start
    return 0


@inline
def _gathered(space: _Space, begin: int, end: int) -> Vec:
    """The RGB and opacity of one ray's samples."""
    is_rgb = load(_IS_RGB, 0, 4) > 0
    sums = simd.broadcast(0, 4)
    for sample in range(begin, end):
        colour = simd.where(is_rgb, load(space.colours, 4 * sample, 4), 1.0)
        sums += colour * read(space.records, sample * RECORD_WIDTH + WEIGHT)
    return sums


@kernel
def _sum_rays(space: _Space, sums: np.ndarray) -> None:
    begin = 0
    for ray in range(len(sums)):
        end = space.ends[ray]
        store(sums, 5 * ray, _gathered(space, begin, end))
        distance = np.float32(0)
        for sample in range(begin, end):
            distance += space.records[sample, WEIGHT] * space.passing[sample, 0]
        sums[ray, 4] = distance
        begin = end


@kernel
def _backward(space: _Space, loss: _Loss, start: int, rays: int) -> None:
    """Fill in the records' gradients."""
    is_rgb = load(_IS_RGB, 0, 4) > 0
    begin = 0
    for ray in range(start, start + rays):
        end = space.ends[ray - start]
        left = space.passing[end - 1, 2] if end > begin else np.float32(1)
        background = _load_rgb(loss.backgrounds, ray)
        seen = _gathered(space, begin, end) + background * left
        error = simd.where(is_rgb, seen - _load_rgb(loss.targets, ray), 0.0)
        loss.errors[ray] = simd.total(error * error) / 3
        by_colour = simd.at_most(simd.at_least(error, -loss.huber), loss.huber)
        by_colour *= loss.weights[ray]
        # The loss that is owed to all that lies behind a sample, which its density dims.
        hidden = simd.total(by_colour * background) * left
        for sample in range(end - 1, begin - 1, -1):
            colour = load(space.colours, 4 * sample, 4)
            weight = read(space.records, sample * RECORD_WIDTH + WEIGHT)
            own = by_colour * colour
            by_weight = simd.total(own)
            depth = read(space.passing, 3 * sample + 1)
            by_log_density = depth * (read(space.passing, 3 * sample + 2) * by_weight - hidden)
            gradient = simd.where(is_rgb, own * (1.0 - colour) * weight, by_log_density)
            store(space.records, sample * RECORD_WIDTH + _GRADIENT, gradient)
            hidden += weight * by_weight
        begin = end


@inline
def _load_rgb(colours: np.ndarray, ray: int) -> Vec:
    """The last lane repeats the blue: a load of four would run past the last ray."""
    blue = simd.broadcast(read(colours, 3 * ray + 2), 2)
    return simd.join(load(colours, 3 * ray, 2), blue)


def _plan(grid: VoxelGrid, sampling: Sampling) -> _Plan:
    numbers = map(np.float32, (sampling.step * grid.spacing, *sampling.cutoffs))
    return _Plan(grid_arrays(grid), march_arrays(grid.march_grid(sampling.step)), *numbers)


def _new_space(plan: _Plan) -> _Space:
    room = _SAMPLES_PER_CALL + plan.march.steps + LANES
    return _Space(
        marcher=np.zeros(1, _MARCHER),
        block=np.empty((6, LANES), np.float32),
        ends=np.empty(_RAYS_PER_TASK, np.int64),
        records=np.empty((room, RECORD_WIDTH), np.float32),
        colours=np.empty((room, 4), np.float32),
        passing=np.empty((room, 3), np.float32),
    )


def render(
    grid: VoxelGrid, rays: Rays, jitter: Tensor, spans: Tensor, sampling: Sampling
) -> Tensor:
    plan = _plan(grid, sampling)
    arrays = ray_arrays(rays, jitter, spans)
    sums = np.empty((len(spans), 5), np.float32)

    def work(start: int, stop: int) -> None:
        space = _new_space(plan)
        while start < stop:
            done = _trace(plan, arrays, start, stop, space)
            _sum_rays(space, sums[start : start + done])
            start += done

    run_ranges(work, len(spans), _RAYS_PER_TASK)
    return torch.from_numpy(sums)


def differentiate(
    grid: VoxelGrid, batch: Batch, spans: Tensor, sampling: Sampling, huber: float
) -> tuple[Tensor, Tensor]:
    plan = _plan(grid, sampling)
    arrays = ray_arrays(batch.rays, batch.jitter, spans)
    errors = np.empty(len(spans), np.float32)
    wanted = array(batch.targets), array(batch.backgrounds), array(batch.weights)
    loss = _Loss(*wanted, np.float32(huber), errors)

    def work(start: int, stop: int) -> list[np.ndarray]:
        space = _new_space(plan)
        found = []
        while start < stop:
            done = _trace(plan, arrays, start, stop, space)
            _backward(space, loss, start, done)
            found.append(space.records[: space.ends[done - 1]].copy())
            start += done
        return found

    parts = [part for found in run_ranges(work, len(spans), _RAYS_PER_TASK) for part in found]
    records = np.concatenate([np.empty((0, RECORD_WIDTH), np.float32), *parts])
    return torch.from_numpy(records), torch.from_numpy(errors)
