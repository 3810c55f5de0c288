"""The field's networks, as the fast path's kernels run them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops import fused
from raykiln.ops.cuda.colour import store_harmonics, to_colour
from raykiln.ops.cuda.hashgrid import padded_levels
from raykiln.ops.cuda.launch import own_items
from raykiln.ops.cuda.mlp import Shape, run_layers, shape_of

HEAD_FEATURES = tl.constexpr(fused.HEAD_FEATURES)
HEAD_TERMS = tl.constexpr(fused.HEAD_TERMS)
MAX_LOG_DENSITY = tl.constexpr(fused.MAX_LOG_DENSITY)


@dataclass(frozen=True)
class Design:
    """A field as kernels know it while they compile."""

    levels: int
    padded_levels: int
    trunk: Shape
    head: Shape
    terms: int
    code: int
    """The width of an appearance code."""

    @classmethod
    def of(cls, field: fused.FusedField) -> Self:
        return cls(
            levels=field.layout.levels,
            padded_levels=padded_levels(field.layout),
            # The trunk's output is padded to the head's input, so joining the two is an addition.
            trunk=shape_of(field.trunk_widths, max(field.head_widths[:1], default=0)),
            head=shape_of(field.head_widths),
            terms=field.terms,
            code=field.codes.shape[1],
        )


class Networks(NamedTuple):
    trunk: Tensor
    head: Tensor
    """Both are float16."""
    views: Tensor
    """(R, terms + code): each ray's spherical harmonics, then its appearance code."""
    frames: Tensor
    """int32 (R,): the row of the codes that each ray took, if there are any."""


@triton.jit
def _round_weights(
    weights: tl.tensor, halves: tl.tensor, item: tl.tensor, SHAPE: tl.constexpr
) -> None:
    real = item < SHAPE.starts[SHAPE.depth]
    tl.store(halves + item, tl.load(weights + item, real).to(tl.float16), real)


@triton.jit(do_not_specialize=["directions", "frames", "count", "frame_count", "zero_count"])
def prepare_kernel(
    directions: tl.tensor,
    frames: tl.tensor,
    count: tl.tensor,
    trunk: tl.tensor,
    head: tl.tensor,
    codes: tl.tensor,
    frame_count: tl.tensor,
    networks: Networks,
    zeros: tl.tensor,
    zero_count: tl.tensor,
    DESIGN: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    """Fills `networks` and `zeros`. Item i is weight i of each network, ray i and zero i."""
    TRUNK: tl.constexpr = DESIGN.trunk
    HEAD: tl.constexpr = DESIGN.head
    item = own_items(ITEMS)
    _round_weights(trunk, networks.trunk, item, TRUNK)
    _round_weights(head, networks.head, item, HEAD)
    tl.store(zeros + item, 0.0, item < zero_count)
    is_ray = item < count
    view = networks.views + item * (DESIGN.terms + DESIGN.code)
    store_harmonics(view, directions + 3 * item, is_ray, DESIGN.terms)
    if DESIGN.code > 0:
        frame = tl.minimum(tl.maximum(tl.load(frames + item, is_ray, other=0), 0), frame_count - 1)
        tl.store(networks.frames + item, frame, is_ray)
        column = tl.arange(0, DESIGN.head.padded[0])[None, :]
        wanted = is_ray[:, None] & (column < DESIGN.code)
        code = tl.load(codes + frame[:, None] * DESIGN.code + column, wanted)
        tl.store(view[:, None] + DESIGN.terms + column, code, wanted)


@triton.jit
def sh_columns(views: tl.tensor, ray: tl.tensor, mask: tl.tensor, DESIGN: tl.constexpr) -> tl.tuple:
    """For an SH head: the harmonic that multiplies each of the trunk's outputs, and its channel."""
    column = tl.arange(0, DESIGN.trunk.padded[DESIGN.trunk.depth])[None, :]
    coefficient = tl.maximum(column - 1, 0)
    channel = tl.where(column > 0, coefficient // DESIGN.terms, 3)
    address = views + ray[:, None] * DESIGN.terms + coefficient % DESIGN.terms
    return tl.load(address, mask[:, None] & (channel < 3), other=0.0), channel


@triton.jit
def run_head(
    features: tl.tensor, networks: Networks, ray: tl.tensor, mask: tl.tensor, DESIGN: tl.constexpr
) -> tl.tuple:
    """For a colour network: the colour, each output's channel, and each layer's input."""
    HEAD: tl.constexpr = DESIGN.head
    column = tl.arange(0, HEAD.padded[0])[None, :] - HEAD_FEATURES
    address = networks.views + ray[:, None] * (HEAD_TERMS + DESIGN.code) + column
    wanted = mask[:, None] & (column >= 0) & (column < HEAD_TERMS + DESIGN.code)
    inputs = features + tl.load(address, wanted, other=0.0)
    logits, layers = run_layers(inputs, networks.head, HEAD)
    channel = tl.arange(0, HEAD.padded[HEAD.depth])[None, :]
    return to_colour(logits, channel), channel, layers
