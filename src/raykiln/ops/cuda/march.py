"""Marching through an occupancy grid (Müller et al. 2022, appendix E).

Lanes test neighbouring march steps of one ray, whose bits mostly share a cache line.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.cuda.launch import any_of, block_count, block_size, launch, own_items
from raykiln.ops.cuda.space import clamp_unit, contract, cross_box
from raykiln.ops.cuda.vectors import along, load_vector
from raykiln.ops.march import MarchGrid, Samples

_LINE_WIDTH = tl.constexpr(8)
_WINDOW = tl.constexpr(64)
"""March steps of a ray that are tested at once."""
_RAYS = block_size(4)
_WARPS = 4
LISTED_STEPS = 2**27
"""Rays are marched in groups whose lists, if all were full, would have this many entries."""


class Candidates(NamedTuple):
    """The march steps of R rays that land in occupied cells."""

    lines: Tensor
    """(R, 8): each ray's `Line`."""
    steps: Tensor
    """int16 (R, the grid's steps), of which only the start of each row is written."""
    counts: Tensor
    """int32 (R,)"""


class Line(NamedTuple):
    """What places a ray's samples."""

    origin: tl.tuple
    direction: tl.tuple
    enter: tl.tensor
    """The distance to the box."""
    jitter: tl.tensor


@triton.jit
def load_line(found: Candidates, ray: tl.tensor, mask: tl.tensor) -> Line:
    row = found.lines + ray * _LINE_WIDTH
    enter = tl.load(row + 6, mask, other=0.0)
    jitter = tl.load(row + 7, mask, other=0.0)
    return Line(load_vector(row, mask), load_vector(row + 3, mask), enter, jitter)


@triton.jit
def _store_line(found: Candidates, ray: tl.tensor, line: Line, mask: tl.tensor) -> None:
    columns = line.origin + line.direction + (line.enter, line.jitter)
    for column in tl.static_range(_LINE_WIDTH):
        tl.store(found.lines + ray * _LINE_WIDTH + column, columns[column], mask)


@triton.jit
def place_step(edges: tl.tensor, step: tl.tensor, line: Line, mask: tl.tensor) -> tl.tuple:
    """The distance of a march step's sample, and the step's length."""
    start = tl.load(edges + step, mask, other=0.0)
    length = tl.load(edges + step + 1, mask, other=0.0) - start
    return line.enter + start + line.jitter * length, length


@triton.jit
def _is_occupied(
    occupied: tl.tensor, unit: tl.tuple, mask: tl.tensor, RESOLUTION: tl.constexpr
) -> tl.tensor:
    brick = tl.full(mask.shape, 0, tl.int32)
    within = tl.full(mask.shape, 0, tl.int32)
    for axis in tl.static_range(3):
        place = tl.minimum((clamp_unit(unit[2 - axis]) * RESOLUTION).to(tl.int32), RESOLUTION - 1)
        brick = brick * (RESOLUTION // 8) + (place >> 3)
        within = within << 3 | place & 7
    word = tl.load(occupied + (brick << 4 | within >> 5), mask, other=0)
    return (word >> (within & 31) & 1) != 0


@triton.jit(do_not_specialize=["origins", "directions", "jitters", "spans", "count", "step_count"])
def _march_kernel(
    origins: tl.tensor,
    directions: tl.tensor,
    jitters: tl.tensor,
    spans: tl.tensor,
    count: tl.tensor,
    edges: tl.tensor,
    step_count: tl.tensor,
    box: tl.tensor,
    shell: tl.tensor,
    occupied: tl.tensor,
    found: Candidates,
    RESOLUTION: tl.constexpr,
    RAYS: tl.constexpr,
) -> None:
    ray = own_items(RAYS)[:, None]
    real = ray < count
    origin = load_vector(origins + 3 * ray, real)
    direction = load_vector(directions + 3 * ray, real)
    low = tl.load(box), tl.load(box + 1), tl.load(box + 2)
    high = tl.load(box + 3), tl.load(box + 4), tl.load(box + 5)
    enter, leave = cross_box(origin, direction, low, high)
    line = Line(origin, direction, enter, tl.load(jitters + ray, real, other=0.0))
    near = tl.load(spans + 2 * ray, real, other=0.0)
    far = tl.load(spans + 2 * ray + 1, real, other=0.0)

    listed = tl.full((RAYS, 1), 0, tl.int32)
    first = tl.full((), 0, tl.int32)
    going = any_of(tl.reshape(real & (enter < leave), (RAYS,)))
    while going:
        step = first + tl.arange(0, _WINDOW)[None, :]
        t, _ = place_step(edges, step, line, step < step_count)
        ahead = real & (step < step_count) & (t < leave) & (t < far)
        unit, _ = contract(along(origin, direction, t), shell)
        kept = _is_occupied(occupied, unit, ahead & (t > near), RESOLUTION)
        place = listed + tl.cumsum(kept.to(tl.int32), axis=1) - 1
        tl.store(found.steps + ray * step_count + place, step.to(tl.int16), kept)
        listed += tl.sum(kept.to(tl.int32), axis=1)[:, None]
        first += _WINDOW
        going = any_of(tl.min(ahead.to(tl.int32), axis=1))

    tl.store(found.counts + ray, listed, real)
    _store_line(found, ray, line, real)


def candidates(
    rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid
) -> Iterator[tuple[int, Candidates]]:
    """Each group's first ray, and its lists. The host never waits for the device."""
    group = max(LISTED_STEPS // march_grid.steps, 1)
    for first in range(0, len(jitter), group):
        count = min(group, len(jitter) - first)
        found = Candidates(
            lines=jitter.new_empty(count, _LINE_WIDTH.value),
            steps=jitter.new_empty(count, march_grid.steps, dtype=torch.int16),
            counts=jitter.new_empty(count, dtype=torch.int32),
        )
        launch(
            _march_kernel,
            block_count(count, _RAYS),
            warps=_WARPS,
            origins=rays.origins[first:],
            directions=rays.directions[first:],
            jitters=jitter[first:],
            spans=spans[first:],
            count=count,
            edges=march_grid.edges,
            step_count=march_grid.steps,
            box=march_grid.box,
            shell=float(march_grid.shell),
            occupied=march_grid.occupied,
            found=found,
            RESOLUTION=march_grid.resolution,
            RAYS=_RAYS,
        )
        yield first, found


def march(rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid) -> Samples:
    places = torch.arange(march_grid.steps, device=jitter.device)
    counts = [places.new_zeros(1)]
    steps = [places.new_zeros(0)]
    for _, found in candidates(rays, jitter, spans, march_grid):
        counts.append(found.counts.long())
        steps.append(found.steps[places < found.counts[:, None]].long())
    return Samples(torch.cat(counts).cumsum(0), torch.cat(steps))
