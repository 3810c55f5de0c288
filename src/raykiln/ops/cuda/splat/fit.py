"""Forward pass, loss and backward pass of a tile, in one program.

The backward pass blends again, also front to back, and keeps what is still behind as one number
for each pixel. Summing over the tile's pixels is a matrix product, which tensor cores do.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from raykiln.ops import splat_records as at
from raykiln.ops.cuda.launch import any_of, launch
from raykiln.ops.cuda.splat import blend
from raykiln.ops.cuda.splat.blend import (
    Chunk,
    add_colour,
    blend_chunk,
    own_pixels,
    read_ahead,
    start_reading,
)
from raykiln.ops.cuda.splat.pairs import own_pairs
from raykiln.ops.cuda.splat.rows import WIDTH
from raykiln.ops.cuda.vectors import add_totals, column_of, dot, scaled
from raykiln.ops.splat_records import Bins, Fit, Projected, ScreenGradients, Target, View, Workspace

_SUM_Q = tl.constexpr(at.SUM_Q)
_SUM_QX = tl.constexpr(at.SUM_QX)
_SUM_QY = tl.constexpr(at.SUM_QY)
_SUM_QXX = tl.constexpr(at.SUM_QXX)
_SUM_QXY = tl.constexpr(at.SUM_QXY)
_SUM_QYY = tl.constexpr(at.SUM_QYY)
_SUM_COLOUR = tl.constexpr(at.SUM_COLOUR)
_SUM_WEIGHT = tl.constexpr(at.SUM_WEIGHT)
_SUM_ERROR = tl.constexpr(at.SUM_ERROR)


class _Comparison(NamedTuple):
    """The floats of a `Target`."""

    background: tuple[float, ...]
    gain: tuple[float, ...]
    softness: float
    pixel_fraction: float
    """One over the number of pixels."""


@triton.jit
def _channel(words: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    return (words >> 8 * INDEX & 255).to(tl.float32) / 255


@triton.jit
def _compare(
    colour: tl.tuple, opacity: tl.tensor, words: tl.tensor, used: tl.tensor, how: _Comparison
) -> tl.tuple:
    """The gradients of each pixel's loss by its colour and its opacity; and its squared error."""
    alpha = _channel(words, 3)
    error: tl.tuple = ()
    for index in tl.static_range(3):
        ours = colour[index] * how.gain[index] + (alpha - opacity) * how.background[index]
        error += (tl.where(used, ours - alpha * _channel(words, index), 0.0),)
    squared = dot(error, error)
    gradient = scaled(error, tl.rsqrt(squared + how.softness * how.softness + 1e-30))
    by_colour = gradient[0] * how.gain[0], gradient[1] * how.gain[1], gradient[2] * how.gain[2]
    return by_colour, -dot(gradient, how.background), squared


@triton.jit
def _in_columns(values: tl.tuple, FIRST: tl.constexpr) -> tl.tensor:
    """(N, 16): zeros, but for these values (N,) in the columns from FIRST on."""
    column = tl.arange(0, WIDTH)[None, :]
    block = tl.full((values[0].shape[0], WIDTH), 0.0, tl.float32)
    for index in tl.static_range(len(values)):
        block = tl.where(column == FIRST + index, values[index][:, None], block)
    return block


@triton.jit
def _about_centres(sums: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Moves the moments from the tile's middle, at (x, y) from each splat, to the splat."""
    column = tl.arange(0, WIDTH)[None, :]
    q = column_of(sums, column, _SUM_Q)[:, None]
    qx = column_of(sums, column, _SUM_QX)[:, None]
    qy = column_of(sums, column, _SUM_QY)[:, None]
    sums += tl.where(column == _SUM_QX, x * q, 0.0)
    sums += tl.where(column == _SUM_QY, y * q, 0.0)
    sums += tl.where(column == _SUM_QXX, x * (2 * qx + x * q), 0.0)
    sums += tl.where(column == _SUM_QXY, x * qy + y * (qx + x * q), 0.0)
    return sums + tl.where(column == _SUM_QYY, y * (2 * qy + y * q), 0.0)


@triton.jit
def _add_to_parts(
    parts: tl.tensor,
    chunk: Chunk,
    sums: tl.tensor,
    middle: tl.tuple,
    pixel_fraction: tl.tensor,
) -> None:
    column = tl.arange(0, WIDTH)[None, :]
    row = chunk.splat.to(tl.int64)[:, None] * WIDTH
    x = middle[0] - chunk.x[:, None]
    y = middle[1] - chunk.y[:, None]
    # Whole groups of four columns share a mask, so that each atomic is one vector.
    wanted = (column_of(sums, column, _SUM_WEIGHT) > 0)[:, None] & (column // 4 < 3)
    sums = _about_centres(sums, x, y) * tl.where(column == _SUM_WEIGHT, 1.0, pixel_fraction)
    for index in tl.static_range(3):
        is_clamped = chunk.colour[index][:, None] <= 0
        sums = tl.where((column == _SUM_COLOUR + index) & is_clamped, 0.0, sums)
    tl.atomic_add(parts + row + column, sums, wanted, sem="relaxed")


@triton.jit(do_not_specialize=["capacity", "width", "height", "photo", "ignored"])
def _fit_kernel(
    footprints: tl.tensor,
    starts: tl.tensor,
    splats: tl.tensor,
    capacity: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    stop: tl.tensor,
    photo: tl.tensor,
    ignored: tl.tensor,
    how: _Comparison,
    parts: tl.tensor,
    totals: tl.tensor,
    SIDE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    pixels = own_pixels(width, height, SIDE)
    first, end, fitted = own_pairs(starts, capacity)
    words = tl.load(photo + pixels.number, pixels.inside, other=0)
    used = pixels.inside & (words != ignored) & fitted

    transmittance = used.to(tl.float32)
    opacity = tl.full(used.shape, 0.0, tl.float32)
    colour = opacity, opacity, opacity
    reached = first
    upcoming, following = start_reading(footprints, splats, first, end, CHUNK)
    while (reached < end) & any_of(transmittance > stop):
        chunk = upcoming
        upcoming, following = read_ahead(footprints, splats, following, reached, end)
        blended = blend_chunk(chunk, pixels, transmittance, stop)
        colour = add_colour(colour, chunk, blended.weight)
        opacity += tl.sum(blended.weight, axis=0)
        transmittance = tl.min(blended.transmittance, axis=0)
        reached += CHUNK

    by_colour, by_opacity, squared_error = _compare(colour, opacity, words, used, how)
    by_gain = colour[0] * by_colour[0], colour[1] * by_colour[1], colour[2] * by_colour[2]
    tally = scaled(by_gain, how.pixel_fraction) + (squared_error / 3, used.to(tl.float32))
    add_totals(totals, tally)

    if first == reached:
        return

    # Moments are taken about the tile's middle, where their factors are exact in TF32.
    middle = tl.min(pixels.x, axis=0) + SIDE // 2, tl.min(pixels.y, axis=0) + SIDE // 2
    x = pixels.x - middle[0]
    y = pixels.y - middle[1]
    one = tl.full(used.shape, 1.0, tl.float32)
    q_factors = _in_columns((one, x, y, x * x, x * y, y * y), _SUM_Q)
    weight_factors = _in_columns(by_colour + (one,), _SUM_COLOUR)
    error_factors = _in_columns((one,), _SUM_ERROR)

    remaining = dot(colour, by_colour) + opacity * by_opacity
    transmittance = used.to(tl.float32)
    upcoming, following = start_reading(footprints, splats, first, end, CHUNK)
    while first < reached:
        chunk = upcoming
        upcoming, following = read_ahead(footprints, splats, following, first, end)
        blended = blend_chunk(chunk, pixels, transmittance, stop)
        by_weight = by_opacity[None, :]
        for index in tl.static_range(3):
            by_weight = by_weight + chunk.colour[index][:, None] * by_colour[index][None, :]
        own = blended.weight * by_weight
        q = own - blended.odds * (remaining[None, :] - tl.cumsum(own, axis=0))
        sums = tl.dot(q, q_factors)
        sums = tl.dot(tl.abs(q), error_factors, sums)
        sums = tl.dot(blended.weight, weight_factors, sums)
        _add_to_parts(parts, chunk, sums, middle, how.pixel_fraction)
        remaining -= tl.sum(own, axis=0)
        transmittance = tl.min(blended.transmittance, axis=0)
        first += CHUNK


def fit(
    projected: Projected, bins: Bins, view: View, stop: float, target: Target, space: Workspace
) -> Fit:
    parts = space.empty("parts", len(projected.footprints), at.WIDTH).zero_()
    totals = parts.new_zeros(5)
    how = _Comparison(
        background=tuple(map(float, target.background)),
        gain=tuple(map(float, target.gain)),
        softness=float(target.softness),
        pixel_fraction=1 / (view.width * view.height),
    )
    launch(
        _fit_kernel,
        len(bins.starts) - 1,
        warps=blend.WARPS,
        footprints=projected.footprints,
        starts=bins.starts,
        splats=bins.splats,
        capacity=len(bins.splats),
        width=view.width,
        height=view.height,
        stop=float(stop),
        photo=target.pixels,
        ignored=int(target.ignored),
        how=how,
        parts=parts,
        totals=totals,
        SIDE=bins.tile_side,
        CHUNK=blend.CHUNK,
    )
    return Fit(ScreenGradients(parts, bins.offsets), totals)
