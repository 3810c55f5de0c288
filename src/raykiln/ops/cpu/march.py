"""Marching on a CPU: sixteen steps of one ray are looked up at once, one step a lane.

That is as fast as a hierarchy of grids at these sizes, and it is the same for any warp.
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

_CHUNK = 1024

MARCHER_FIELDS = [
    *((name, np.float32) for name in ("x", "y", "z", "dx", "dy", "dz")),
    *((name, np.float32) for name in ("enter", "near", "far", "jitter")),
    ("block", np.int32),  # the first of the sixteen steps that `pending` describes
    ("pending", np.int32),  # a bit for each of them that is occupied and not yet taken
]
"""A ray on its way, as the fields of a record."""


class Steps(NamedTuple):
    """A MarchGrid, for kernels."""

    edges: np.ndarray
    """Padded with infinity, so that the last block of steps is whole."""
    count: int  # type: ignore[assignment]
    box: np.ndarray
    shell: np.float32
    resolution: int
    occupied: np.ndarray


class RayArrays(NamedTuple):
    origins: np.ndarray
    directions: np.ndarray
    jitter: np.ndarray
    spans: np.ndarray


def steps_of(march_grid: MarchGrid) -> Steps:
    edges = np.concatenate([array(march_grid.edges), np.full(LANES, np.inf, np.float32)])
    box, shell = array(march_grid.box), np.float32(march_grid.shell)
    return Steps(
        edges, march_grid.steps, box, shell, march_grid.resolution, array(march_grid.occupied)
    )


def ray_arrays(rays: Rays, jitter: Tensor, spans: Tensor) -> RayArrays:
    return RayArrays(*map(array, (*rays, jitter, spans)))


@inline
def contract(x: Vec, y: Vec, z: Vec, shell: float) -> tuple[Vec, Vec, Vec, Vec]:
    """`geometry.bounds.contract`, and the reciprocal of the points' reach."""
    reach = simd.at_least(simd.absolute(x), simd.absolute(y))
    nearness = 1.0 / simd.at_least(simd.at_least(reach, simd.absolute(z)), 1.0)
    scale = (1.0 + (1.0 - nearness) * shell) * nearness * (0.5 / (1 + shell))
    return x * scale + 0.5, y * scale + 0.5, z * scale + 0.5, nearness


@inline
def _cell(unit: Vec, resolution: int) -> Vec:
    return simd.to_int(simd.at_most(simd.at_least(unit * resolution, 0.0), resolution - 1))


@inline
def start_ray(ray: Any, rays: RayArrays, index: int, steps: Steps) -> None:
    enter, leave = np.float32(0), rays.spans[index, 1]
    for axis in range(3):
        direction = rays.directions[index, axis]
        inverse = np.float32(1) / (np.float32(1e-12) if abs(direction) < 1e-12 else direction)
        first = (steps.box[0, axis] - rays.origins[index, axis]) * inverse
        second = (steps.box[1, axis] - rays.origins[index, axis]) * inverse
        enter, leave = max(enter, min(first, second)), min(leave, max(first, second))
        if first != first:
            leave = np.float32(-1)
    ray.x, ray.y, ray.z = rays.origins[index, 0], rays.origins[index, 1], rays.origins[index, 2]
    ray.dx, ray.dy = rays.directions[index, 0], rays.directions[index, 1]
    ray.dz, ray.jitter = rays.directions[index, 2], rays.jitter[index]
    ray.enter, ray.near, ray.far = enter, rays.spans[index, 0], leave
    ray.block, ray.pending = -LANES, 0


@routine
def find_pending(ray: Any, steps: Steps) -> bool:
    """Move on to the ray's next block that has a sample. False when there is none."""
    bricks = steps.resolution // BRICK
    for block in range(ray.block + LANES, steps.count, LANES):
        if not ray.enter + simd.read(steps.edges, block) < ray.far:
            break
        starts = load(steps.edges, block, LANES)
        t = starts + ray.enter + (load(steps.edges, block + 1, LANES) - starts) * ray.jitter
        u, v, w = t * ray.dx + ray.x, t * ray.dy + ray.y, t * ray.dz + ray.z
        if steps.shell:
            u, v, w, _ = contract(u, v, w, steps.shell)
        else:
            u, v, w = u * 0.5 + 0.5, v * 0.5 + 0.5, w * 0.5 + 0.5
        x, y, z = _cell(u, steps.resolution), _cell(v, steps.resolution), _cell(w, steps.resolution)
        brick = ((z >> 3) * bricks + (y >> 3)) * bricks + (x >> 3)
        cell = brick << 9 | (z & 7) << 6 | (y & 7) << 3 | x & 7
        words = simd.gather_where((t > ray.near) & (t < ray.far), steps.occupied, cell >> 5, 0)
        pending = simd.mask_bits((words >> (cell & 31) & 1) != 0)
        if pending:
            ray.block, ray.pending = block, pending
            return True
    ray.block = steps.count
    return False


@inline
def take_step(ray: Any) -> int:
    """The first pending step."""
    step = ray.block + simd.lowest_bit(ray.pending)
    ray.pending &= ray.pending - 1
    return step


@kernel
def _march(
    rays: RayArrays,
    first: int,
    steps: Steps,
    state: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
) -> None:
    ray, found = state[0], 0
    for index in range(len(counts)):
        start_ray(ray, rays, first + index, steps)
        while ray.pending or find_pending(ray, steps):
            out[found] = take_step(ray)
            found += 1
            counts[index] += 1


def march(rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid) -> Samples:
    arrays, steps = ray_arrays(rays, jitter, spans), steps_of(march_grid)
    counts = np.zeros(len(jitter) + 1, np.int64)

    def work(start: int, stop: int) -> np.ndarray:
        out, own = (
            np.empty((stop - start) * march_grid.steps, np.int16),
            counts[1 + start : 1 + stop],
        )
        _march(arrays, start, steps, np.zeros(1, np.dtype(MARCHER_FIELDS, align=True)), own, out)
        return out[: own.sum()].astype(np.int64)

    found = np.concatenate([counts[:0], *run_ranges(work, len(jitter), _CHUNK)])
    return Samples(torch.from_numpy(counts.cumsum()), torch.from_numpy(found))
