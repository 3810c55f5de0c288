"""Colour from a row of numbers, each of which belongs to one channel or to none."""

from types import FunctionType

import triton
import triton.language as tl
from torch import Tensor

from raykiln.geometry.harmonics import harmonics
from raykiln.ops.cuda.launch import launch, own_items, tile
from raykiln.ops.cuda.space import load_vector

# The same function, with globals that Triton accepts: its own language, and its own types.
_GLOBALS = {**harmonics.__globals__, "tl": tl, "Any": tl.tensor}
_harmonics = triton.jit(FunctionType(harmonics.__code__, _GLOBALS))


@triton.jit(do_not_specialize=["directions", "count"])
def _basis(
    directions: tl.tensor, count: tl.tensor, out: tl.tensor, TERMS: tl.constexpr, RAYS: tl.constexpr
) -> None:
    ray = own_items(RAYS)
    x, y, z = load_vector(directions + 3 * ray, ray < count)
    values = _harmonics(x, y, z)
    for term in tl.static_range(TERMS):
        tl.store(out + ray * TERMS + term, values[term], ray < count)


def sh_basis(directions: Tensor, terms: int) -> Tensor:
    """`geometry.harmonics.sh_basis` in one launch, where PyTorch takes a hundred."""
    out = directions.new_empty(len(directions), terms)
    launch(_basis, len(out), tile(128), directions, len(out), out, terms)
    return out


@triton.jit
def column_of(values: tl.tensor, labels: tl.tensor, LABEL: tl.constexpr) -> tl.tensor:
    """(N,): the sum of the columns of `values` (N, C) whose label (1, C) is LABEL."""
    return tl.sum(tl.where(labels == LABEL, values, 0.0), axis=1)


@triton.jit
def to_colour(logits: tl.tensor, channel: tl.tensor) -> tl.tuple:
    red = tl.sigmoid(column_of(logits, channel, 0))
    green = tl.sigmoid(column_of(logits, channel, 1))
    return red, green, tl.sigmoid(column_of(logits, channel, 2))


@triton.jit
def logit_slopes(
    colour: tl.tuple, pull: tl.tuple, weight: tl.tensor, channel: tl.tensor
) -> tl.tensor:
    """(N, C): the gradient of `to_colour`'s input, when that of its output is weight × pull."""
    slopes = tl.full((weight.shape[0], channel.shape[1]), 0.0, tl.float32)
    for index in tl.static_range(3):
        slope = weight * pull[index] * colour[index] * (1 - colour[index])
        slopes = tl.where(channel == index, slope[:, None], slopes)
    return slopes
