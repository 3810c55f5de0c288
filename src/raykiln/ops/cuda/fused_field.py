"""What the fast path's two kernels share: the field's networks, and the record of the samples."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops import fused
from raykiln.ops.cuda.colour import to_colour
from raykiln.ops.cuda.hashgrid import padded_levels
from raykiln.ops.cuda.mlp import Shape, run_layers, shape_of

HEAD_FEATURES = tl.constexpr(fused.HEAD_FEATURES)
HEAD_TERMS = tl.constexpr(fused.HEAD_TERMS)
MAX_LOG_DENSITY = tl.constexpr(fused.MAX_LOG_DENSITY)

TOTALS = tl.constexpr(8)
"""A ray's row: Σw·colour (3), opacity, Σw·t, Σw·step, distortion, and one spare."""
NOTES = tl.constexpr(10)
"""A sample's column: Σw·colour (3), Σw·step and distortion, all up to and with itself; then its
step, t, optical depth and weight, and the light left after it."""


@dataclass(frozen=True)
class Design:
    """A field as kernels know it while they compile."""

    levels: int
    padded_levels: int
    trunk: Shape
    head: Shape
    terms: int
    code: int

    @classmethod
    def of(cls, field: fused.FusedField) -> Self:
        # The trunk's output is padded to the head's input, so joining the two is an addition.
        trunk = shape_of(field.trunk_widths, max(field.head_widths[:1], default=0))
        levels = field.layout.levels, padded_levels(field.layout)
        return cls(*levels, trunk, shape_of(field.head_widths), field.terms, field.codes.shape[1])


class Networks(NamedTuple):
    trunk: Tensor
    head: Tensor
    """Both float16."""
    views: Tensor
    """(R, terms + code): each ray's spherical harmonics, then its appearance code."""


class Record(NamedTuple):
    """The samples that were composited, in no order, for the backward pass."""

    found: Tensor
    """int64 (): how many, counting those past the capacity."""
    rays: Tensor
    """int32 (capacity,)"""
    points: Tensor
    """(3, capacity), in the unit cube."""
    notes: Tensor
    """(NOTES, capacity)"""
    encodings: Tensor
    """float16 (capacity, width)"""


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
