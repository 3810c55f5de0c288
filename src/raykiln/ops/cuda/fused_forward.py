"""The fast path's forward pass.

A program takes a few rays through their lists of occupied march steps, a burst of samples from
each at a time, until all are closed. So at most a burst is computed behind a surface. Beside each
sample it records the sums in front of it, which lets the backward pass treat every sample alone.
"""

import triton
import triton.language as tl

from raykiln.ops.cuda.colour import to_colour
from raykiln.ops.cuda.composite import closing_place
from raykiln.ops.cuda.fused_field import MAX_LOG_DENSITY, Networks, run_head, sh_columns
from raykiln.ops.cuda.fused_footprints import weighed, width_in_cube
from raykiln.ops.cuda.fused_records import (
    RAY_WIDTH,
    RayLoss,
    Record,
    Sample,
    Sums,
    over_background,
    store_loss,
    store_sample,
    store_sums,
)
from raykiln.ops.cuda.hashgrid import encode
from raykiln.ops.cuda.launch import any_of, own_items
from raykiln.ops.cuda.march import Candidates, load_line, place_step
from raykiln.ops.cuda.mlp import row_offsets, run_layers
from raykiln.ops.cuda.space import contract
from raykiln.ops.cuda.vectors import along, column_of, dot, load_vector, scaled
from raykiln.ops.fused import Cutoffs, Loss

_OPAQUE = tl.constexpr(30.0)
"""Optical depths stop here, so that a running sum keeps the digits of the small ones."""


@triton.jit
def _flat(block: tl.tensor) -> tl.tensor:
    """From (rays, burst) to one row for each sample, which is what the networks take."""
    return tl.reshape(block, (block.shape[0] * block.shape[1],))


@triton.jit
def _shade(
    encoding: tl.tensor, networks: Networks, ray: tl.tensor, mask: tl.tensor, DESIGN: tl.constexpr
) -> tl.tuple:
    """The log-density and the colour of each sample, in the shape of `mask`."""
    TRUNK: tl.constexpr = DESIGN.trunk
    features, _ = run_layers(encoding, networks.trunk, TRUNK)
    if DESIGN.head.depth > 0:
        colour, channel, _ = run_head(features, networks, ray, _flat(mask), DESIGN)
    else:
        basis, channel = sh_columns(networks.views, ray, _flat(mask), DESIGN)
        colour = to_colour(features * basis, channel)
    log_density = column_of(features, tl.arange(0, features.shape[1])[None, :], 0)
    red = tl.reshape(colour[0], mask.shape)
    green = tl.reshape(colour[1], mask.shape)
    blue = tl.reshape(colour[2], mask.shape)
    return tl.reshape(log_density, mask.shape), (red, green, blue)


@triton.jit
def _attenuate(
    optical_depth: tl.tensor, transmittance: tl.tensor, real: tl.tensor, cutoffs: Cutoffs
) -> tl.tuple:
    """Which samples count, their weights, and the transmittance behind each."""
    alpha = 1 - tl.exp(-optical_depth)
    visible = real & (alpha >= cutoffs.alpha)
    optical_depth = tl.where(visible, tl.minimum(optical_depth, _OPAQUE), 0.0)
    through = tl.cumsum(optical_depth, axis=1)
    before = transmittance * tl.exp(optical_depth - through)
    after = transmittance * tl.exp(-through)
    place = tl.arange(0, real.shape[1])[None, :]
    closing = closing_place(after, cutoffs.transmittance)
    kept = visible & (place <= closing)
    weight = tl.where(kept, tl.where(place < closing, before * alpha, before), 0.0)
    return kept, weight, tl.where(place < closing, after, 0.0)


@triton.jit
def _running(totals: tl.tuple, values: tl.tuple) -> tl.tuple:
    """For each of three sums, its value after each sample of the burst."""
    red = totals[0] + tl.cumsum(values[0], axis=1)
    green = totals[1] + tl.cumsum(values[1], axis=1)
    blue = totals[2] + tl.cumsum(values[2], axis=1)
    return red, green, blue


@triton.jit
def _add_burst(total: tl.tensor, values: tl.tensor) -> tl.tensor:
    return total + tl.sum(values, axis=1)[:, None]


@triton.jit
def _append(
    record: Record,
    capacity: tl.tensor,
    kept: tl.tensor,
    ray: tl.tensor,
    unit: tl.tuple,
    sample: Sample,
    encoding: tl.tensor,
    TRUNK: tl.constexpr,
) -> tl.tuple:
    """Gives the samples' slots, and which of them were stored."""
    ones = kept.to(tl.int32)
    first = tl.atomic_add(record.found, tl.sum(ones, axis=0).to(tl.int64), sem="relaxed")
    slot = first + tl.cumsum(ones, axis=0) - 1
    fits = kept & (slot < capacity)
    tl.store(record.rays + slot, ray.to(tl.int32), fits)
    for axis in tl.static_range(3):
        tl.store(record.points + axis * capacity + slot, unit[axis], fits)
    store_sample(record, slot, capacity, sample, fits)
    offsets, writable = row_offsets(slot, fits, TRUNK, 0)
    tl.store(record.encodings + offsets, encoding, writable)
    return slot, fits


@triton.jit
def _huber_gradient(error: tl.tuple, limit: tl.tensor) -> tl.tuple:
    gradient: tl.tuple = ()
    for channel in tl.static_range(3):
        gradient += (tl.clamp(error[channel], -limit, limit, tl.PropagateNan.ALL),)
    return gradient


@triton.jit(
    do_not_specialize=[
        *("first_ray", "count", "step_count", "capacity"),
        *("targets", "backgrounds", "ray_weights", "footprints"),
    ]
)
def forward_kernel(
    ray_rows: tl.tensor,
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
    DESIGN: tl.constexpr,
    RAYS: tl.constexpr,
    BURST: tl.constexpr,
    footprints: tl.tensor = None,
    fade_widths: tl.tensor = None,
    widest_footprint: tl.tensor = None,
    record: Record = None,  # type: ignore[assignment]
    capacity: tl.tensor = None,
    targets: tl.tensor = None,
    backgrounds: tl.tensor = None,
    ray_weights: tl.tensor = None,
    loss: Loss = None,  # type: ignore[assignment]
    errors: tl.tensor = None,
) -> None:
    """`found` has `count` rays, from number `first_ray`. With no `record`, this only renders."""
    TRUNK: tl.constexpr = DESIGN.trunk
    own = own_items(RAYS)[:, None]
    exists = own < count
    ray = first_ray + own
    line = load_line(found, own, exists)
    listed = tl.load(found.counts + own, exists, other=0)
    sample_ray = _flat(tl.broadcast_to(ray, (RAYS, BURST)))

    zero = tl.full((RAYS, 1), 0.0, tl.float32)
    red, green, blue = zero, zero, zero
    distance_sum = zero
    step_sum = zero
    distortion = zero
    transmittance = zero + 1
    done = tl.full((), 0, tl.int32)
    while any_of(tl.reshape((done < listed) & (transmittance > 0), (RAYS,))):
        place = done + tl.arange(0, BURST)[None, :]
        real = (place < listed) & (transmittance > 0)
        step = tl.load(found.steps + own * step_count + place, real, other=0).to(tl.int32)
        t, length = place_step(edges, step, line, real)
        point, reach = contract(along(line.origin, line.direction, t), shell)
        unit = _flat(point[0]), _flat(point[1]), _flat(point[2])
        encoding = encode(table, level_rows, unit, _flat(real), DESIGN.levels, DESIGN.padded_levels)
        if footprints is not None:
            width = t * tl.load(footprints + ray, exists, other=0.0)
            width = _flat(tl.where(real, width_in_cube(width, reach, shell, widest_footprint), 0.0))
            encoding = weighed(encoding, width, fade_widths, TRUNK.widths[0])
        encoding = encoding.to(tl.float16)
        log_density, colour = _shade(encoding, networks, sample_ray, real, DESIGN)
        density = tl.exp(tl.minimum(log_density, MAX_LOG_DENSITY)) * density_scale / reach
        optical_depth = density * length
        kept, weight, after = _attenuate(optical_depth, transmittance, real, cutoffs)
        weighted = scaled(colour, weight)

        if record is not None:
            k = step.to(tl.float32)
            front_step = step_sum + tl.cumsum(weight * k, axis=1)
            # Mip-NeRF 360's equation 15, as a running sum (Sun et al. 2022, "DVGOv2").
            own_distortion = weight * (2 * (k * (1 - after) - front_step) + weight / 3)
            front_distortion = distortion + tl.cumsum(own_distortion, axis=1)
            front = _running((red, green, blue), weighted)
            sample = Sample(front, front_step, front_distortion, k, t, optical_depth, weight, after)
            stride = capacity.to(tl.int64)
            slot, fits = _append(
                record, stride, _flat(kept), sample_ray, unit, sample, encoding, TRUNK
            )
            if footprints is not None:
                tl.store(record.widths + slot, width, fits)
            step_sum = _add_burst(step_sum, weight * k)
            distortion = _add_burst(distortion, own_distortion)
        red = _add_burst(red, weighted[0])
        green = _add_burst(green, weighted[1])
        blue = _add_burst(blue, weighted[2])
        distance_sum = _add_burst(distance_sum, weight * t)
        transmittance = tl.min(after, axis=1)[:, None]
        done += BURST

    sums = Sums((red, green, blue), 1 - transmittance, distance_sum, step_sum, distortion)
    store_sums(ray_rows + ray * RAY_WIDTH, sums, exists)
    if record is not None:
        background = load_vector(backgrounds + 3 * ray, exists)
        error = along(over_background(sums, background), load_vector(targets + 3 * ray, exists), -1)
        tl.store(errors + ray, dot(error, error) / 3, exists)
        ray_weight = tl.load(ray_weights + ray, exists, other=0.0)
        colour_gradient = scaled(_huber_gradient(error, loss.huber), ray_weight)
        ray_loss = RayLoss(colour_gradient, background, ray_weight * loss.distortion / step_count)
        store_loss(ray_rows + ray * RAY_WIDTH, ray_loss, exists)
