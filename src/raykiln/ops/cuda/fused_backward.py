"""The fast path's backward pass, with one row for each recorded sample, whatever its ray.

What lies behind a sample is its ray's total less what the record has in front of it. The
networks are run forward again, which costs less than keeping their activations.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.colour import logit_gradient, to_colour
from raykiln.ops.cuda.fused_field import (
    HEAD_FEATURES,
    HEAD_TERMS,
    MAX_LOG_DENSITY,
    Networks,
    run_head,
    sh_columns,
)
from raykiln.ops.cuda.fused_footprints import weighed
from raykiln.ops.cuda.fused_records import (
    RAY_WIDTH,
    RayLoss,
    Record,
    Sample,
    Sums,
    load_loss,
    load_sample,
    load_sums,
)
from raykiln.ops.cuda.mlp import add_sums, reverse_layers, row_offsets, run_layers, zero_sums
from raykiln.ops.cuda.vectors import column_of, dot, scaled


class Results(NamedTuple):
    trunk: Tensor
    head: Tensor
    codes: Tensor
    """The gradients are added to these three."""
    trunk_outputs: Tensor
    """(capacity, width): their gradients, on the way."""
    features: Tensor
    """(levels, capacity, 4): the gradients of the samples' encodings."""
    filled: Tensor
    """int32 (1,): how many samples have them."""


@triton.jit
def _optical_depth_gradient(
    sample: Sample, colour: tl.tuple, whole: Sums, loss: RayLoss
) -> tl.tensor:
    """A denser sample gains weight, and takes it from everything behind it."""
    front_weight = 1 - sample.transmittance
    back_weight = whole.opacity - front_weight
    back_step = whole.step - sample.front_step
    # With w the weights and k the march steps, `apart` is Σⱼ wⱼ|k − kⱼ|, and `across` is that
    # double sum over the pairs that have one sample on each side.
    apart = sample.step * (front_weight - back_weight) - sample.front_step + back_step
    across = front_weight * back_step - sample.front_step * back_weight
    own = 2 * loss.distortion_gradient * (apart + sample.weight / 3)
    behind = 2 * loss.distortion_gradient * (whole.distortion - sample.front_distortion - across)

    background = dot(loss.colour_gradient, loss.background)
    own += dot(loss.colour_gradient, colour) - background
    behind -= back_weight * background
    for channel in tl.static_range(3):
        back_colour = whole.colour[channel] - sample.front_colour[channel]
        behind += loss.colour_gradient[channel] * back_colour
    return tl.where(sample.transmittance > 0, sample.transmittance * own - behind, 0.0)


@triton.jit
def _composite_gradients(
    sample: Sample, colour: tl.tuple, rows: tl.tensor, real: tl.tensor, near: tl.tensor
) -> tl.tuple:
    """The gradients of a sample's log-density and colour. `rows` are its ray's addresses."""
    loss = load_loss(rows, real)
    # Philip and Deschaintre 2023, "Floaters No More": what is near a camera learns slowly.
    fade = tl.minimum(tl.abs(sample.distance / near), 1.0)
    fade *= fade
    by_depth = _optical_depth_gradient(sample, colour, load_sums(rows, real), loss)
    by_colour = scaled(loss.colour_gradient, sample.weight * fade)
    return by_depth * sample.optical_depth * fade, by_colour


@triton.jit
def _add_to_codes(
    codes: tl.tensor, frame: tl.tensor, gradient: tl.tensor, real: tl.tensor, WIDTH: tl.constexpr
) -> None:
    """`gradient` is that of the head's whole input."""
    column = tl.arange(0, gradient.shape[1])[None, :] - HEAD_FEATURES - HEAD_TERMS
    is_code = real[:, None] & (column >= 0) & (column < WIDTH)
    tl.atomic_add(codes + frame[:, None] * WIDTH + column, gradient, is_code, sem="relaxed")


@triton.jit
def _run_trunk(
    record: Record, networks: Networks, slot: tl.tensor, real: tl.tensor, TRUNK: tl.constexpr
) -> tl.tuple:
    offsets, readable = row_offsets(slot, real, TRUNK, 0)
    encoding = tl.load(record.encodings + offsets, readable, other=0.0)
    return run_layers(encoding, networks.trunk, TRUNK)


@triton.jit
def _reverse_head(
    ray_rows: tl.tensor,
    record: Record,
    capacity: tl.tensor,
    count: tl.tensor,
    networks: Networks,
    near: tl.tensor,
    results: Results,
    DESIGN: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """From the loss, through compositing and the head, to the trunk's outputs."""
    TRUNK: tl.constexpr = DESIGN.trunk
    HEAD: tl.constexpr = DESIGN.head
    if HEAD.depth > 0:
        sums = zero_sums(HEAD)
    first_slot = tl.program_id(0).to(tl.int64) * ROWS
    while first_slot < count:
        slot = first_slot + tl.arange(0, ROWS)
        real = slot < count
        ray = tl.load(record.rays + slot, real, other=0).to(tl.int64)
        features, _ = _run_trunk(record, networks, slot, real, TRUNK)
        column = tl.arange(0, features.shape[1])[None, :]
        is_capped = column_of(features, column, 0) > MAX_LOG_DENSITY
        if HEAD.depth > 0:
            colour, channel, layers = run_head(features, networks, ray, real, DESIGN)
        else:
            basis, channel = sh_columns(networks.views, ray, real, DESIGN)
            colour = to_colour(features * basis, channel)

        sample = load_sample(record, slot, capacity, real)
        rows = ray_rows + ray * RAY_WIDTH
        density_gradient, colour_gradient = _composite_gradients(sample, colour, rows, real, near)
        by_logit = logit_gradient(colour, colour_gradient, channel)
        if HEAD.depth > 0:
            by_feature, sums = reverse_layers(by_logit, layers, networks.head, sums, HEAD)
            if DESIGN.code > 0:
                frame = tl.load(networks.frames + ray, real, other=0)
                _add_to_codes(results.codes, frame, by_feature, real, DESIGN.code)
        else:
            by_feature = by_logit * basis
        by_feature += tl.where((column == 0) & ~is_capped[:, None], density_gradient[:, None], 0.0)
        offsets, writable = row_offsets(slot, real, TRUNK, TRUNK.depth)
        tl.store(results.trunk_outputs + offsets, by_feature, writable)
        first_slot += tl.num_programs(0) * ROWS
    if HEAD.depth > 0:
        add_sums(results.head, sums, HEAD)


@triton.jit
def _reverse_trunk(
    record: Record,
    capacity: tl.tensor,
    count: tl.tensor,
    networks: Networks,
    fade_widths: tl.tensor,
    results: Results,
    TRUNK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    sums = zero_sums(TRUNK)
    first_slot = tl.program_id(0).to(tl.int64) * ROWS
    while first_slot < count:
        slot = first_slot + tl.arange(0, ROWS)
        real = slot < count
        offsets, readable = row_offsets(slot, real, TRUNK, TRUNK.depth)
        by_output = tl.load(results.trunk_outputs + offsets, readable, other=0.0)
        _, layers = _run_trunk(record, networks, slot, real, TRUNK)
        by_encoding, sums = reverse_layers(by_output, layers, networks.trunk, sums, TRUNK)
        if fade_widths is not None:
            width = tl.load(record.widths + slot, real, other=0.0)
            by_encoding = weighed(by_encoding, width, fade_widths, TRUNK.widths[0])
        feature = tl.arange(0, by_encoding.shape[1])[None, :]
        destination = ((feature // 4) * capacity + slot[:, None]) * 4 + feature % 4
        writable = real[:, None] & (feature < TRUNK.widths[0])
        tl.store(results.features + destination, by_encoding, writable)
        first_slot += tl.num_programs(0) * ROWS
    add_sums(results.trunk, sums, TRUNK)


@triton.jit(do_not_specialize=["capacity"])
def backward_kernel(
    ray_rows: tl.tensor,
    record: Record,
    capacity: tl.tensor,
    networks: Networks,
    near: tl.tensor,
    results: Results,
    DESIGN: tl.constexpr,
    ROWS: tl.constexpr,
    fade_widths: tl.tensor = None,
) -> None:
    """A program takes its samples through one network at a time: registers hold one's sums."""
    TRUNK: tl.constexpr = DESIGN.trunk
    stride = capacity.to(tl.int64)
    count = tl.minimum(tl.load(record.found), stride)
    tl.store(results.filled, count.to(tl.int32), tl.program_id(0) == 0)
    _reverse_head(ray_rows, record, stride, count, networks, near, results, DESIGN, ROWS)
    tl.debug_barrier()
    _reverse_trunk(record, stride, count, networks, fade_widths, results, TRUNK, ROWS)
