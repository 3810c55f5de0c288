"""The fast path's backward pass: one row for each recorded sample, whatever its ray.

What lies behind a sample is its ray's total less what the record has in front of it. The
networks are run forward again, which costs less than keeping their activations.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.colour import column_of, logit_slopes, to_colour
from raykiln.ops.cuda.fused_field import (
    HEAD_FEATURES,
    HEAD_TERMS,
    MAX_LOG_DENSITY,
    NOTES,
    TOTALS,
    Networks,
    Record,
    run_head,
    sh_columns,
)
from raykiln.ops.cuda.launch import own_items
from raykiln.ops.cuda.mlp import reverse_layers, row_offsets, run_layers
from raykiln.ops.cuda.space import load_vector

PULLS = tl.constexpr(7)
"""A ray's row: the loss's slope in its colour (3), its background (3), and in its distortion."""


class Results(NamedTuple):
    trunk: Tensor
    head: Tensor
    codes: Tensor
    """(R, code). These three are added to."""
    features: Tensor
    """(levels, capacity, 4)"""


@triton.jit
def _depth_slope(
    notes: tl.tuple,
    colour: tl.tuple,
    pull: tl.tuple,
    pulls: tl.tensor,
    totals: tl.tensor,
    real: tl.tensor,
) -> tl.tensor:
    """The loss's slope in a sample's optical depth. `pulls` and `totals` are its ray's rows."""
    front_steps, front_spread = notes[3], notes[4]
    step, weight, light = notes[5], notes[8], notes[9]
    background, whole = load_vector(pulls + 3, real), load_vector(totals, real)
    front_weight = 1 - light
    back_weight = tl.load(totals + 3, real, other=0.0) - front_weight
    back_steps = tl.load(totals + 5, real, other=0.0) - front_steps
    # With w the weights and k the steps, `apart` is Σⱼ wⱼ|k - kⱼ|, and `across` is that double
    # sum over the pairs that have one sample on each side.
    apart = step * (front_weight - back_weight) - front_steps + back_steps
    across = front_weight * back_steps - front_steps * back_weight
    spreading = 2 * tl.load(pulls + 6, real, other=0.0)
    own = spreading * (apart + weight / 3)
    behind = spreading * (tl.load(totals + 6, real, other=0.0) - front_spread - across)
    for index in tl.static_range(3):
        own += pull[index] * (colour[index] - background[index])
        behind += pull[index] * (whole[index] - notes[index] - back_weight * background[index])
    return tl.where(light > 0, light * own - behind, 0.0)


@triton.jit(do_not_specialize=["capacity"])
def backpropagate(
    totals: tl.tensor,
    pulls: tl.tensor,
    record: Record,
    capacity: tl.tensor,
    networks: Networks,
    nearness: tl.tensor,
    results: Results,
    DESIGN: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    TRUNK: tl.constexpr = DESIGN.trunk
    HEAD: tl.constexpr = DESIGN.head
    slot, stride = own_items(ROWS), capacity.to(tl.int64)
    count = tl.minimum(tl.load(record.found), stride)
    if tl.program_id(0) * ROWS < count:
        real = slot < count
        ray = tl.load(record.rays + slot, real, other=0).to(tl.int64)
        notes: tl.tuple = ()
        for note in tl.static_range(NOTES):
            notes += (tl.load(record.notes + note * stride + slot, real, other=0.0),)
        t, depth, weight = notes[6], notes[7], notes[8]
        fade = tl.minimum(tl.abs(t * nearness), 1.0)
        fade *= fade
        pull = load_vector(pulls + ray * PULLS, real)

        offsets, readable = row_offsets(slot, real, TRUNK, 0)
        encoding = tl.load(record.encodings + offsets, readable, other=0.0)
        features, trunk_layers = run_layers(encoding, networks.trunk, TRUNK)
        column = tl.arange(0, features.shape[1])[None, :]
        if HEAD.depth > 0:
            colour, channel, head_layers = run_head(features, networks, ray, real, DESIGN)
            slope = logit_slopes(colour, pull, weight * fade, channel)
            slope = reverse_layers(slope, head_layers, networks.head, results.head, HEAD)
            if DESIGN.code > 0:
                code = column - HEAD_FEATURES - HEAD_TERMS
                is_code = real[:, None] & (code >= 0) & (code < DESIGN.code)
                target = results.codes + ray[:, None] * DESIGN.code + code
                tl.atomic_add(target, slope, is_code, sem="relaxed")
            slope = tl.where(column < HEAD_FEATURES, slope, 0.0)
        else:
            basis, channel = sh_columns(networks.views, ray, real, DESIGN)
            colour = to_colour(features * basis, channel)
            slope = logit_slopes(colour, pull, weight * fade, channel) * basis

        rows = pulls + ray * PULLS, totals + ray * TOTALS
        by_density = _depth_slope(notes, colour, pull, rows[0], rows[1], real) * depth * fade
        by_density = tl.where(column_of(features, column, 0) > MAX_LOG_DENSITY, 0.0, by_density)
        slope += tl.where(column == 0, by_density[:, None], 0.0)
        slope = reverse_layers(slope, trunk_layers, networks.trunk, results.trunk, TRUNK)
        feature = tl.arange(0, slope.shape[1])[None, :]
        destination = ((feature // 4) * stride + slot[:, None]) * 4 + feature % 4
        tl.store(results.features + destination, slope, readable)
