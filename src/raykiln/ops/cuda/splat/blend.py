"""Blending a tile's splats, front to back (Kerbl et al. 2023, equation 3).

A program has one tile, and takes its splats a chunk at a time. A block is (chunk, pixels). Threads
divide the pixels among them, so that a running product down the chunk stays within each thread.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from raykiln.ops import splat_records as at
from raykiln.ops.cuda.launch import block_size
from raykiln.ops.cuda.splat.rows import WIDTH
from raykiln.ops.cuda.vectors import load_vector

CHUNK = min(block_size(16), 64)
WARPS = 2

CENTRE_X = tl.constexpr(at.CENTRE_X)
CENTRE_Y = tl.constexpr(at.CENTRE_Y)
_SHARPNESS_X = tl.constexpr(at.SHARPNESS_X)
_SHARPNESS_Y = tl.constexpr(at.SHARPNESS_Y)
_SHEAR = tl.constexpr(at.SHEAR)
_OPACITY = tl.constexpr(at.OPACITY)
_COLOUR = tl.constexpr(at.COLOUR)
_LEAST_ALPHA = tl.constexpr(at.LEAST_ALPHA)
_MOST_ALPHA = tl.constexpr(at.MOST_ALPHA)
_HALF_LOG2_E = tl.constexpr(0.7213475204444817)


class Pixels(NamedTuple):
    """Those of this program's tile."""

    x: tl.tensor
    y: tl.tensor
    """Of their centres."""
    number: tl.tensor
    """In the picture."""
    inside: tl.tensor


class Chunk(NamedTuple):
    """Some splats' footprints."""

    splat: tl.tensor
    """The number of each, or −1 past the end of the tile's list."""
    x: tl.tensor
    y: tl.tensor
    sharpness_x: tl.tensor
    sharpness_y: tl.tensor
    shear: tl.tensor
    opacity: tl.tensor
    colour: tl.tuple


class Blended(NamedTuple):
    """Each is (chunk, pixels)."""

    odds: tl.tensor
    """alpha / (1 − alpha), or 0 where the pixel had closed."""
    weight: tl.tensor
    transmittance: tl.tensor
    """Behind each splat."""


@triton.jit
def own_pixels(width: tl.tensor, height: tl.tensor, SIDE: tl.constexpr) -> Pixels:
    tiles_across = tl.cdiv(width, SIDE)
    within = tl.arange(0, SIDE * SIDE)
    column = tl.program_id(0) % tiles_across * SIDE + within % SIDE
    row = tl.program_id(0) // tiles_across * SIDE + within // SIDE
    number = row.to(tl.int64) * width + column
    inside = (column < width) & (row < height)
    return Pixels(column.to(tl.float32) + 0.5, row.to(tl.float32) + 0.5, number, inside)


@triton.jit
def _load_numbers(
    splats: tl.tensor, first: tl.tensor, end: tl.tensor, CHUNK: tl.constexpr
) -> tl.tensor:
    pair = first + tl.arange(0, CHUNK)
    return tl.load(splats + pair, pair < end, other=-1)


@triton.jit
def _load_chunk(footprints: tl.tensor, splat: tl.tensor) -> Chunk:
    real = splat >= 0
    row = footprints + splat.to(tl.int64) * WIDTH
    return Chunk(
        splat,
        tl.load(row + CENTRE_X, real, other=0.0),
        tl.load(row + CENTRE_Y, real, other=0.0),
        tl.load(row + _SHARPNESS_X, real, other=0.0),
        tl.load(row + _SHARPNESS_Y, real, other=0.0),
        tl.load(row + _SHEAR, real, other=0.0),
        tl.load(row + _OPACITY, real, other=0.0),
        load_vector(row + _COLOUR, real),
    )


@triton.jit
def start_reading(
    footprints: tl.tensor, splats: tl.tensor, first: tl.tensor, end: tl.tensor, CHUNK: tl.constexpr
) -> tl.tuple:
    """The chunk from pair `first` on, and the numbers of the splats in the next one."""
    numbers = _load_numbers(splats, first, end, CHUNK)
    following = _load_numbers(splats, first + CHUNK, end, CHUNK)
    return _load_chunk(footprints, numbers), following


@triton.jit
def read_ahead(
    footprints: tl.tensor, splats: tl.tensor, following: tl.tensor, first: tl.tensor, end: tl.tensor
) -> tl.tuple:
    """The same, one chunk on. Loops ask a turn early, so that blending hides the wait."""
    CHUNK: tl.constexpr = following.shape[0]
    return _load_chunk(footprints, following), _load_numbers(splats, first + 2 * CHUNK, end, CHUNK)


@triton.jit
def blend_chunk(chunk: Chunk, pixels: Pixels, transmittance: tl.tensor, stop: tl.tensor) -> Blended:
    dx = pixels.x[None, :] - chunk.x[:, None]
    dy = pixels.y[None, :] - chunk.y[:, None]
    across = chunk.sharpness_x[:, None] * (dx - chunk.shear[:, None] * dy)
    down = chunk.sharpness_y[:, None] * dy
    alpha = chunk.opacity[:, None] * tl.exp2((across * across + down * down) * -_HALF_LOG2_E)
    alpha = tl.where(alpha > _LEAST_ALPHA, tl.minimum(alpha, _MOST_ALPHA), 0.0)

    behind = transmittance[None, :] * tl.cumprod(1 - alpha, axis=0)
    inverse = tl.fdiv(1.0, 1 - alpha)
    odds = tl.where(behind * inverse > stop, alpha * inverse, 0.0)
    return Blended(odds, odds * behind, behind)


@triton.jit
def add_colour(total: tl.tuple, chunk: Chunk, weight: tl.tensor) -> tl.tuple:
    red = total[0] + tl.sum(weight * chunk.colour[0][:, None], axis=0)
    green = total[1] + tl.sum(weight * chunk.colour[1][:, None], axis=0)
    blue = total[2] + tl.sum(weight * chunk.colour[2][:, None], axis=0)
    return red, green, blue
