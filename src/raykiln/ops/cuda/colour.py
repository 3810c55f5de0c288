"""Colour from a row of logits, each of which belongs to one channel or to none."""

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import block_count, block_size, launch, own_items
from raykiln.ops.cuda.shared import harmonics
from raykiln.ops.cuda.vectors import column_of, load_vector

_RAYS = block_size(128)


@triton.jit
def store_harmonics(
    rows: tl.tensor, directions: tl.tensor, mask: tl.tensor, TERMS: tl.constexpr
) -> None:
    """`rows` and `directions` are each ray's own addresses."""
    x, y, z = load_vector(directions, mask)
    values = harmonics(x, y, z)
    for term in tl.static_range(TERMS):
        tl.store(rows + term, values[term], mask)


@triton.jit(do_not_specialize=["directions", "count"])
def _basis_kernel(
    directions: tl.tensor, count: tl.tensor, out: tl.tensor, TERMS: tl.constexpr, RAYS: tl.constexpr
) -> None:
    ray = own_items(RAYS)
    store_harmonics(out + ray * TERMS, directions + 3 * ray, ray < count, TERMS)


def sh_basis(directions: Tensor, terms: int) -> Tensor:
    """`geometry.harmonics.sh_basis` in one launch, where PyTorch takes a hundred."""
    count = len(directions)
    out = directions.new_empty(count, terms)
    programs = block_count(count, _RAYS)
    launch(
        _basis_kernel,
        programs,
        directions=directions,
        count=count,
        out=out,
        TERMS=terms,
        RAYS=_RAYS,
    )
    return out


@triton.jit
def to_colour(logits: tl.tensor, channel: tl.tensor) -> tl.tuple:
    red = tl.sigmoid(column_of(logits, channel, 0))
    green = tl.sigmoid(column_of(logits, channel, 1))
    blue = tl.sigmoid(column_of(logits, channel, 2))
    return red, green, blue


@triton.jit
def logit_gradient(colour: tl.tuple, colour_gradient: tl.tuple, channel: tl.tensor) -> tl.tensor:
    """(N, C): the gradient of `to_colour`'s input, from that of its output."""
    gradient = tl.full((colour[0].shape[0], channel.shape[1]), 0.0, tl.float32)
    for index in tl.static_range(3):
        own = colour_gradient[index] * colour[index] * (1 - colour[index])
        gradient = tl.where(channel == index, own[:, None], gradient)
    return gradient
