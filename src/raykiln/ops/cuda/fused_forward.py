"""The fast path's forward pass.

A program takes a few rays through their lists of occupied steps, a burst from each at a time,
until all are closed. So at most a burst is computed behind a surface. Beside each sample it
records the sums in front of it, which lets the backward pass treat every sample alone.
"""

import triton
import triton.language as tl

from raykiln.ops.cuda.colour import column_of, to_colour
from raykiln.ops.cuda.composite import closing_place
from raykiln.ops.cuda.fused_field import (
    MAX_LOG_DENSITY,
    NOTES,
    TOTALS,
    Networks,
    Record,
    run_head,
    sh_columns,
)
from raykiln.ops.cuda.hashgrid import encode
from raykiln.ops.cuda.launch import any_of, own_items
from raykiln.ops.cuda.march import LINE, Candidates, place_step
from raykiln.ops.cuda.mlp import row_offsets, run_layers
from raykiln.ops.cuda.space import along, contract, load_vector
from raykiln.ops.fused import Cutoffs

BURST = tl.constexpr(16)
"""The rows of one tensor-core product."""
_OPAQUE = tl.constexpr(30.0)
"""Optical depths stop here, so that a running sum keeps the digits of the small ones."""


@triton.jit
def _flat(block: tl.tensor) -> tl.tensor:
    return tl.reshape(block, (block.shape[0] * BURST,))


@triton.jit
def _by_ray(rows: tl.tensor) -> tl.tensor:
    return tl.reshape(rows, (rows.shape[0] // BURST, BURST))


@triton.jit
def _shade(
    encoding: tl.tensor, networks: Networks, ray: tl.tensor, mask: tl.tensor, DESIGN: tl.constexpr
) -> tl.tuple:
    """The log-density and the colour of each row."""
    TRUNK: tl.constexpr = DESIGN.trunk
    features, _ = run_layers(encoding, networks.trunk, TRUNK)
    if DESIGN.head.depth > 0:
        colour, channel, _ = run_head(features, networks, ray, mask, DESIGN)
    else:
        basis, channel = sh_columns(networks.views, ray, mask, DESIGN)
        colour = to_colour(features * basis, channel)
    return column_of(features, tl.arange(0, features.shape[1])[None, :], 0), colour


@triton.jit
def _attenuate(depth: tl.tensor, light: tl.tensor, real: tl.tensor, cutoffs: Cutoffs) -> tl.tuple:
    """Which samples count, their weights, and the light left after each."""
    alpha = 1 - tl.exp(-depth)
    visible = real & (alpha >= cutoffs.alpha)
    depth = tl.where(visible, tl.minimum(depth, _OPAQUE), 0.0)
    through = tl.cumsum(depth, axis=1)
    before, after = light * tl.exp(depth - through), light * tl.exp(-through)
    place, closing = tl.arange(0, BURST)[None, :], closing_place(after, cutoffs.transmittance)
    kept = visible & (place <= closing)
    weight = tl.where(kept, tl.where(place < closing, before * alpha, before), 0.0)
    return kept, weight, tl.where(place < closing, after, 0.0)


@triton.jit
def _append(
    record: Record,
    capacity: tl.tensor,
    kept: tl.tensor,
    ray: tl.tensor,
    unit: tl.tuple,
    notes: tl.tuple,
    encoding: tl.tensor,
    DESIGN: tl.constexpr,
) -> None:
    TRUNK: tl.constexpr = DESIGN.trunk
    ones = kept.to(tl.int32)
    first = tl.atomic_add(record.found, tl.sum(ones, axis=0).to(tl.int64), sem="relaxed")
    slot = first + tl.cumsum(ones, axis=0) - 1
    fits, stride = kept & (slot < capacity), capacity.to(tl.int64)
    tl.store(record.rays + slot, ray.to(tl.int32), fits)
    for axis in tl.static_range(3):
        tl.store(record.points + axis * stride + slot, unit[axis], fits)
    for note in tl.static_range(NOTES):
        tl.store(record.notes + note * stride + slot, _flat(notes[note]), fits)
    offsets, writable = row_offsets(slot, fits, TRUNK, 0)
    tl.store(record.encodings + offsets, encoding.to(tl.float16), writable)


@triton.jit(do_not_specialize=["first_ray", "count", "step_count", "capacity"])
def trace_rays(
    totals: tl.tensor,
    found: Candidates,
    first_ray: tl.tensor,
    count: tl.tensor,
    edges: tl.tensor,
    step_count: tl.tensor,
    shell: tl.tensor,
    table: tl.tensor,
    level_rows: tl.tensor,
    networks: Networks,
    density_scale: tl.tensor,
    cutoffs: Cutoffs,
    record: Record,
    capacity: tl.tensor,
    DESIGN: tl.constexpr,
    RAYS: tl.constexpr,
) -> None:
    """`found` has `count` rays, from number `first_ray`. With no `record`, this only renders."""
    own = own_items(RAYS)[:, None]
    exists, line = own < count, found.lines + own * LINE
    origin, direction = load_vector(line, exists), load_vector(line + 3, exists)
    enter, jitter = tl.load(line + 6, exists, other=0.0), tl.load(line + 7, exists, other=0.0)
    listed = tl.load(found.counts + own, exists, other=0)
    ray = _flat(tl.broadcast_to(first_ray + own, (RAYS, BURST)))

    zero = tl.full((RAYS, 1), 0.0, tl.float32)
    red, green, blue, distance, steps, spread, light = zero, zero, zero, zero, zero, zero, zero + 1
    done = tl.full((), 0, tl.int32)
    while any_of(tl.reshape((done < listed) & (light > 0), (RAYS,))):
        place = done + tl.arange(0, BURST)[None, :]
        real = (place < listed) & (light > 0)
        step = tl.load(found.steps + own * step_count + place, real, other=0).to(tl.int32)
        t, length = place_step(edges, step, enter, jitter, real)
        point, reach = contract(along(origin, direction, t), shell)
        unit = _flat(point[0]), _flat(point[1]), _flat(point[2])
        encoding = encode(table, level_rows, unit, _flat(real), DESIGN.levels, DESIGN.padded_levels)
        log_density, colour = _shade(encoding, networks, ray, _flat(real), DESIGN)
        density = tl.exp(tl.minimum(_by_ray(log_density), MAX_LOG_DENSITY))
        depth = density * density_scale * length / reach
        kept, weight, after = _attenuate(depth, light, real, cutoffs)

        k = step.to(tl.float32)
        r, g = weight * _by_ray(colour[0]), weight * _by_ray(colour[1])
        b = weight * _by_ray(colour[2])
        if record is not None:
            front_steps = steps + tl.cumsum(weight * k, axis=1)
            apart = weight * (2 * (k * (1 - after) - front_steps) + weight / 3)
            front = (
                red + tl.cumsum(r, axis=1),
                green + tl.cumsum(g, axis=1),
                blue + tl.cumsum(b, axis=1),
                front_steps,
                spread + tl.cumsum(apart, axis=1),
            )
            notes = front + (k, t, depth, weight, after)  # noqa: RUF005 (Triton has no *)
            _append(record, capacity, _flat(kept), ray, unit, notes, encoding, DESIGN)
            steps += tl.sum(weight * k, axis=1)[:, None]
            spread += tl.sum(apart, axis=1)[:, None]
        red += tl.sum(r, axis=1)[:, None]
        green += tl.sum(g, axis=1)[:, None]
        blue += tl.sum(b, axis=1)[:, None]
        distance += tl.sum(weight * t, axis=1)[:, None]
        light = tl.min(after, axis=1)[:, None]
        done += BURST

    sums = red, green, blue, 1 - light, distance, steps, spread
    for column in tl.static_range(7):
        tl.store(totals + (first_ray + own) * TOTALS + column, sums[column], exists)
