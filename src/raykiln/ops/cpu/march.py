"""Marching on a CPU: a block of sixteen march steps of one ray is looked up at once, one a lane.

That is as fast as a hierarchy of grids at these sizes, and it works under any contraction.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.simd import LANES, Vec, load
from raykiln.ops.march import BRICK, MarchGrid, Samples
from raykiln.runtime.threads import run_ranges

_RAYS_PER_TASK = 1024

MARCHER_FIELDS = [
    *((name, np.float32) for name in ("x", "y", "z", "dx", "dy", "dz")),
    *((name, np.float32) for name in ("enter", "near", "far", "jitter")),
    ("block", np.int32),  # the first of the sixteen steps that `pending` describes
    ("pending", np.int32),  # a bit for each of them that is occupied and not yet taken
]
"""A ray on its way, as the fields of a record."""


class MarchArrays(NamedTuple):
    """A MarchGrid, for kernels."""

    edges: np.ndarray
    """Padded with infinity, so that the last block of steps is whole."""
    steps: int
    box: np.ndarray
    shell: np.float32
    resolution: int
    occupied: np.ndarray


class RayArrays(NamedTuple):
    origins: np.ndarray
    directions: np.ndarray
    jitter: np.ndarray
    spans: np.ndarray


def march_arrays(march_grid: MarchGrid) -> MarchArrays:
    return MarchArrays(
        edges=np.concatenate([array(march_grid.edges), np.full(LANES, np.inf, np.float32)]),
        steps=march_grid.steps,
        box=array(march_grid.box),
        shell=np.float32(march_grid.shell),
        resolution=march_grid.resolution,
        occupied=array(march_grid.occupied),
    )


def ray_arrays(rays: Rays, jitter: Tensor, spans: Tensor) -> RayArrays:
    return RayArrays(array(rays.origins), array(rays.directions), array(jitter), array(spans))


@inline
def contract(x: Vec, y: Vec, z: Vec, shell: float) -> tuple[Vec, Vec, Vec, Vec]:
    """`geometry.bounds.contract`, and the reciprocal of the points' reach."""
    reach = simd.at_least(simd.absolute(x), simd.absolute(y))
    inverse_reach = 1.0 / simd.at_least(simd.at_least(reach, simd.absolute(z)), 1.0)
    scale = (1.0 + (1.0 - inverse_reach) * shell) * inverse_reach * (0.5 / (1 + shell))
    return x * scale + 0.5, y * scale + 0.5, z * scale + 0.5, inverse_reach


@inline
def _cell(unit: Vec, resolution: int) -> Vec:
    return simd.to_int(simd.at_most(simd.at_least(unit * resolution, 0.0), resolution - 1))


@inline
def start_ray(ray: Any, rays: RayArrays, index: int, grid: MarchArrays) -> None:
    """Set a record to ray `index`, clipped to the box and to its span."""
    enter = np.float32(0)
    leave = rays.spans[index, 1]
    for axis in range(3):
        direction = rays.directions[index, axis]
        inverse = np.float32(1) / (np.float32(1e-12) if abs(direction) < 1e-12 else direction)
        first = (grid.box[0, axis] - rays.origins[index, axis]) * inverse
        second = (grid.box[1, axis] - rays.origins[index, axis]) * inverse
        enter = max(enter, min(first, second))
        leave = min(leave, max(first, second))
        if first != first:  # NaN: the ray gets no samples
            leave = np.float32(-1)
    ray.x, ray.y, ray.z = rays.origins[index, 0], rays.origins[index, 1], rays.origins[index, 2]
    ray.dx = rays.directions[index, 0]
    ray.dy = rays.directions[index, 1]
    ray.dz = rays.directions[index, 2]
    ray.jitter = rays.jitter[index]
    ray.enter = enter
    ray.near = rays.spans[index, 0]
    ray.far = leave
    ray.block = -LANES
    ray.pending = 0


@routine
def find_pending(ray: Any, grid: MarchArrays) -> bool:
    """Move on to the ray's next block that has a sample. False when there is none."""
    bricks = grid.resolution // BRICK
    for block in range(ray.block + LANES, grid.steps, LANES):
        if not ray.enter + simd.read(grid.edges, block) < ray.far:
            break
        starts = load(grid.edges, block, LANES)
        t = starts + ray.enter + (load(grid.edges, block + 1, LANES) - starts) * ray.jitter
        u, v, w = t * ray.dx + ray.x, t * ray.dy + ray.y, t * ray.dz + ray.z
        if grid.shell:
            u, v, w, _ = contract(u, v, w, grid.shell)
        else:
            u, v, w = u * 0.5 + 0.5, v * 0.5 + 0.5, w * 0.5 + 0.5
        x, y, z = _cell(u, grid.resolution), _cell(v, grid.resolution), _cell(w, grid.resolution)
        brick = ((z >> 3) * bricks + (y >> 3)) * bricks + (x >> 3)
        cell = brick << 9 | (z & 7) << 6 | (y & 7) << 3 | x & 7
        words = simd.gather_where((t > ray.near) & (t < ray.far), grid.occupied, cell >> 5, 0)
        pending = simd.mask_bits((words >> (cell & 31) & 1) != 0)
        if pending:
            ray.block = block
            ray.pending = pending
            return True
    ray.block = grid.steps
    return False


@inline
def take_march_step(ray: Any) -> int:
    """The first pending step."""
    step = ray.block + simd.lowest_bit(ray.pending)
    ray.pending &= ray.pending - 1
    return step


@kernel
def _march(
    rays: RayArrays,
    first: int,
    grid: MarchArrays,
    state: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
) -> None:
    ray = state[0]
    found = 0
    for index in range(len(counts)):
        start_ray(ray, rays, first + index, grid)
        while ray.pending or find_pending(ray, grid):
            out[found] = take_march_step(ray)
            found += 1
            counts[index] += 1


def march(rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid) -> Samples:
    arrays = ray_arrays(rays, jitter, spans)
    grid = march_arrays(march_grid)
    counts = np.zeros(len(jitter) + 1, np.int64)

    def work(start: int, stop: int) -> np.ndarray:
        out = np.empty((stop - start) * march_grid.steps, np.int16)
        own_counts = counts[1 + start : 1 + stop]
        state = np.zeros(1, np.dtype(MARCHER_FIELDS, align=True))
        _march(arrays, start, grid, state, own_counts, out)
        return out[: own_counts.sum()].astype(np.int64)

    found = np.concatenate([counts[:0], *run_ranges(work, len(jitter), _RAYS_PER_TASK)])
    return Samples(torch.from_numpy(counts.cumsum()), torch.from_numpy(found))
