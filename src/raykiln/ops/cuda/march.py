"""Marching. Lanes test neighbouring steps of a ray, whose bits mostly share a cache line."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.cuda.launch import any_of, launch, own_items, tile
from raykiln.ops.cuda.space import along, clamp_unit, contract, cross_box, load_vector
from raykiln.ops.march import MarchGrid, Samples

LINE = tl.constexpr(8)
_WINDOW = tl.constexpr(64)
"""Steps of a ray that are tested at once."""
LISTED_STEPS = 2**26
"""Rays are marched in groups whose lists, if all were full, would have this many entries."""


class Candidates(NamedTuple):
    """The steps of R rays that land in occupied cells."""

    lines: Tensor
    """(R, LINE): origin, direction, distance to the box and jitter."""
    steps: Tensor
    """int16 (R, the march_grid's steps), of which only the start of each row is written."""
    counts: Tensor
    """int32 (R,)"""


@triton.jit
def place_step(
    edges: tl.tensor, step: tl.tensor, enter: tl.tensor, jitter: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    """The distance of a step's sample, and the step's length."""
    start = tl.load(edges + step, mask, other=0.0)
    length = tl.load(edges + step + 1, mask, other=0.0) - start
    return enter + start + jitter * length, length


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
def _march(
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
    jitter = tl.load(jitters + ray, real, other=0.0)
    low = tl.load(box), tl.load(box + 1), tl.load(box + 2)
    high = tl.load(box + 3), tl.load(box + 4), tl.load(box + 5)
    enter, leave = cross_box(origin, direction, low, high)
    near = tl.load(spans + 2 * ray, real, other=0.0)
    far = tl.load(spans + 2 * ray + 1, real, other=0.0)

    listed = tl.full((RAYS, 1), 0, tl.int32)
    first = tl.full((), 0, tl.int32)
    going = any_of(tl.reshape(real & (enter < leave), (RAYS,)))
    while going:
        step = first + tl.arange(0, _WINDOW)[None, :]
        t, _ = place_step(edges, step, enter, jitter, step < step_count)
        ahead = real & (step < step_count) & (t < leave) & (t < far)
        unit, _ = contract(along(origin, direction, t), shell)
        kept = _is_occupied(occupied, unit, ahead & (t > near), RESOLUTION)
        place = listed + tl.cumsum(kept.to(tl.int32), axis=1) - 1
        tl.store(found.steps + ray * step_count + place, step.to(tl.int16), kept)
        listed += tl.sum(kept.to(tl.int32), axis=1)[:, None]
        first += _WINDOW
        going = any_of(tl.min(ahead.to(tl.int32), axis=1))

    tl.store(found.counts + ray, listed, real)
    line = (origin[0], origin[1], origin[2], direction[0], direction[1], direction[2])
    for column in tl.static_range(6):
        tl.store(found.lines + ray * LINE + column, line[column], real)
    tl.store(found.lines + ray * LINE + 6, enter, real)
    tl.store(found.lines + ray * LINE + 7, jitter, real)


def candidates(
    rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid
) -> Iterator[tuple[int, Candidates]]:
    """Each group's first ray, and its lists. The host never waits for the device."""
    group = max(LISTED_STEPS // march_grid.steps, 1)
    grid = (
        march_grid.edges,
        march_grid.steps,
        march_grid.box,
        float(march_grid.shell),
        march_grid.occupied,
    )
    for first in range(0, len(jitter), group):
        count = min(group, len(jitter) - first)
        found = Candidates(
            jitter.new_empty(count, LINE.value),
            jitter.new_empty(count, march_grid.steps, dtype=torch.int16),
            jitter.new_empty(count, dtype=torch.int32),
        )
        inputs = [tensor[first:] for tensor in (*rays, jitter, spans)]
        launch(_march, count, tile(4), *inputs, count, *grid, found, march_grid.resolution)
        yield first, found


def march(rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid) -> Samples:
    places = torch.arange(march_grid.steps, device=jitter.device)
    counts, steps = [places.new_zeros(1)], [places.new_zeros(0)]
    for _, found in candidates(rays, jitter, spans, march_grid):
        counts.append(found.counts.long())
        steps.append(found.steps[places < found.counts[:, None]].long())
    return Samples(torch.cat(counts).cumsum(0), torch.cat(steps))
