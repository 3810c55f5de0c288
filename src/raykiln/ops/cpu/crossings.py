"""Sphere tracing on a CPU.

One ray's steps wait on each other, so a task's rays advance as a wavefront: each live ray gives one
point to a chunk, and the chunk goes through the hash grid together.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.hashgrid import CHUNK, Corners, encode_chunk, new_corners
from raykiln.ops.cpu.jit import array, inline, kernel
from raykiln.ops.cpu.march import RayArrays, contract, ray_arrays
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.ops.crossings import (
    BAND,
    LEAP,
    LEAST_SLOPE,
    LOOK_AHEAD,
    MAX_SAMPLES,
    STEP,
    Crossings,
    DistanceGrid,
)
from raykiln.ops.hashgrid import FEATURES
from raykiln.runtime.threads import run_ranges

_RAYS_PER_TASK = 8 * CHUNK

_SAMPLE = np.dtype(
    [*((name, np.float32) for name in ("x", "y", "z", "t")), ("starts", np.int32)], align=True
)
_RAY = np.dtype(
    [
        ("t", np.float32),  # of the next sample
        *((name, np.float32) for name in ("last_x", "last_y", "last_z", "last_t")),
        ("last_distance", np.float32),
        ("last_stride", np.float32),  # in the unit cube
        ("transmittance", np.float32),
        ("is_crossing", np.int32),
        ("count", np.int32),  # of the samples that it has kept
    ],
    align=True,
)


class _Surface(NamedTuple):
    levels: np.ndarray
    table: np.ndarray
    gains: np.ndarray
    shell: np.float32
    width: np.float32
    stop: np.float32


class _Chunk(NamedTuple):
    """The next sample of some live rays, one a column."""

    points: np.ndarray
    """(3, CHUNK)"""
    directions: np.ndarray
    longest: np.ndarray
    """The longest step that the ray may take, in local space."""
    ahead: np.ndarray
    """The same step, in the unit cube."""
    features: np.ndarray
    corners: Corners


class _Task(NamedTuple):
    rays: np.ndarray
    live: np.ndarray
    """The numbers of the rays that are still being traced."""
    kept: np.ndarray
    """(rays, MAX_SAMPLES)"""


@inline
def _to_unit_cube(chunk: _Chunk, rows: int, shell: float) -> None:
    for at in range(0, rows, LANES):
        x = load(chunk.points, at, LANES)
        y = load(chunk.points, CHUNK + at, LANES)
        z = load(chunk.points, 2 * CHUNK + at, LANES)
        u, v, w, inverse_reach = contract(x, y, z, shell)
        store(chunk.points, at, u)
        store(chunk.points, CHUNK + at, v)
        store(chunk.points, 2 * CHUNK + at, w)
        longest = LOOK_AHEAD / inverse_reach
        ahead = longest * 0.5
        if shell:
            x += longest * load(chunk.directions, at, LANES)
            y += longest * load(chunk.directions, CHUNK + at, LANES)
            z += longest * load(chunk.directions, 2 * CHUNK + at, LANES)
            x, y, z, _ = contract(x, y, z, shell)
            ahead = simd.sqrt((x - u) * (x - u) + (y - v) * (y - v) + (z - w) * (z - w))
        store(chunk.longest, at, longest)
        store(chunk.ahead, at, ahead)


@inline
def _keep_last(ray: Any, kept: np.ndarray, starts: int) -> None:
    sample = kept[ray.count]
    sample.x = ray.last_x
    sample.y = ray.last_y
    sample.z = ray.last_z
    sample.t = ray.last_t
    sample.starts = starts
    ray.count += 1


@inline
def _passed(before: float, after: float) -> float:
    """Φ(after) / Φ(before) for the logistic function Φ, in a form that holds deep inside too."""
    if before > 0:
        return (1 + math.exp(-before)) / (1 + math.exp(-after))
    return math.exp(after - before) * (1 + math.exp(before)) / (1 + math.exp(after))


@inline
def _advance(
    ray: Any, jitter: float, kept: np.ndarray, surface: _Surface, chunk: _Chunk, row: int
) -> None:
    """Keep the chunk's sample if it is part of a crossing, and choose the ray's next."""
    width = surface.width
    levels = len(surface.gains)
    distance = np.float32(0)
    for level in range(levels):
        feature = read(chunk.features, (row * levels + level) * FEATURES)
        distance += read(surface.gains, level) * feature
    before = ray.last_distance
    falls = distance < before and distance < BAND * width
    if falls and not ray.is_crossing:
        _keep_last(ray, kept, 1)
    ray.last_x = read(chunk.points, row)
    ray.last_y = read(chunk.points, CHUNK + row)
    ray.last_z = read(chunk.points, 2 * CHUNK + row)
    ray.last_t = ray.t
    if falls:
        _keep_last(ray, kept, 0)
        ray.transmittance *= _passed(before / width, distance / width)
    ray.is_crossing = falls

    slope = min(max(abs(distance - before) / ray.last_stride, LEAST_SLOPE), 1.0)
    leap = LEAP * (abs(distance) - BAND * width) - STEP * width * jitter
    ahead = read(chunk.ahead, row)
    stride = min(max(STEP * width / slope, leap), ahead)
    ray.last_distance = distance
    ray.last_stride = stride
    ray.t += stride / ahead * read(chunk.longest, row)


@kernel
def _trace(surface: _Surface, rays: RayArrays, task: _Task, chunk: _Chunk) -> int:
    """Gives the number of samples that were kept."""
    live = 0
    for number in range(len(task.rays)):
        ray = task.rays[number]
        ray.t = rays.spans[number, 0]
        ray.last_distance = -np.inf
        ray.last_stride = 1
        ray.transmittance = 1
        task.live[live] = number
        live += ray.t < rays.spans[number, 1]
    while live:
        survivors = 0
        for first in range(0, live, CHUNK):
            rows = min(CHUNK, live - first)
            for row in range(rows):
                number = read(task.live, first + row)
                for axis in range(3):
                    direction = read(rays.directions, 3 * number + axis)
                    origin = read(rays.origins, 3 * number + axis)
                    chunk.directions[axis, row] = direction
                    chunk.points[axis, row] = origin + task.rays[number].t * direction
            _to_unit_cube(chunk, rows, surface.shell)
            encode_chunk(
                surface.levels, surface.table, chunk.points, 0, rows, chunk.corners, chunk.features
            )
            for row in range(rows):
                number = read(task.live, first + row)
                ray = task.rays[number]
                _advance(ray, read(rays.jitter, number), task.kept[number], surface, chunk, row)
                is_open = ray.transmittance >= surface.stop and ray.count <= MAX_SAMPLES - 2
                # A step too short to show in single precision, or NaN, would never end.
                moves = ray.last_t < ray.t < rays.spans[number, 1]
                task.live[survivors] = number
                survivors += is_open and moves
        live = survivors
    total = 0
    for number in range(len(task.rays)):
        total += task.rays[number].count
    return total


@kernel
def _pack(task: _Task, first_ray: int, out: Crossings) -> int:
    """Gives the number of crossings."""
    crossings = filled = 0
    for number in range(len(task.rays)):
        for place in range(task.rays[number].count):
            sample = task.kept[number, place]
            if sample.starts:
                out.rays[crossings] = first_ray + number
                out.lengths[crossings] = 0
                crossings += 1
            out.lengths[crossings - 1] += 1
            out.points[filled, 0] = sample.x
            out.points[filled, 1] = sample.y
            out.points[filled, 2] = sample.z
            out.t[filled] = sample.t
            filled += 1
    return crossings


def _new_chunk(levels: int) -> _Chunk:
    return _Chunk(
        points=np.zeros((3, CHUNK), np.float32),
        directions=np.zeros((3, CHUNK), np.float32),
        longest=np.zeros(CHUNK, np.float32),
        ahead=np.zeros(CHUNK, np.float32),
        features=np.zeros((CHUNK, levels * FEATURES), np.float32),
        corners=new_corners(),
    )


def _room_for(samples: int) -> Any:
    return Crossings._make(
        [
            np.empty(samples // 2, np.int64),
            np.empty(samples // 2, np.int64),
            np.empty((samples, 3), np.float32),
            np.empty(samples, np.float32),
        ]
    )


def find_crossings(
    rays: Rays, jitter: Tensor, spans: Tensor, grid: DistanceGrid, width: float, stop: float
) -> Crossings:
    # The finest levels, which are the slowest to read, may hold only colour.
    gains = np.trim_zeros(array(grid.gains), "b")
    surface = _Surface(
        levels=array(grid.layout.rows)[: len(gains)],
        table=array(grid.table),
        gains=gains,
        shell=np.float32(grid.shell),
        width=np.float32(width),
        stop=np.float32(stop),
    )
    arrays = ray_arrays(rays, jitter, spans)

    def work(start: int, end: int) -> tuple[np.ndarray, ...]:
        count = end - start
        task = _Task(
            rays=np.zeros(count, _RAY),
            live=np.empty(count, np.int32),
            kept=np.empty((count, MAX_SAMPLES), _SAMPLE),
        )
        part = RayArrays._make(column[start:end] for column in arrays)
        out = _room_for(_trace(surface, part, task, _new_chunk(len(gains))))
        crossings = _pack(task, start, out)
        return out.rays[:crossings], out.lengths[:crossings], out.points, out.t

    parts = [_room_for(0), *run_ranges(work, len(spans), _RAYS_PER_TASK)]
    columns = zip(*parts, strict=True)
    return Crossings._make(torch.from_numpy(np.concatenate(column)) for column in columns)
