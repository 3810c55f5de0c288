"""Which of a tile's 64 blocks a splat reaches, and its alpha there.

Most splats cover a few blocks of 4×4 pixels, and their boxes cover twice as many. So each splat's
ellipse is cut into bands, 16 splats at once, and only the blocks in its bit mask are visited.
"""

from typing import NamedTuple

import numpy as np

from raykiln.ops import splat_records as at
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.simd import LANES, Vec, at_least, at_most, load, read, sqrt, store, to_int
from raykiln.ops.cpu.splat.binning import TILE_SIDE
from raykiln.ops.cpu.splat.columns import aligned_zeros, column, read_columns, set_column
from raykiln.ops.cpu.splat.vectors import clamp, log

BLOCK_SIDE = 4
BLOCKS_ACROSS = TILE_SIDE // BLOCK_SIDE
BLOCKS = BLOCKS_ACROSS**2

_LOG2_E = 1.4426950408889634
_LEAST_POWER = float(np.log2(at.LEAST_ALPHA))
_MOST_POWER = float(np.log2(at.MOST_ALPHA))
_ROUNDER = 1.5 * 2**23
"""Adding this leaves a float32's nearest whole number in its low bits."""


class Group(NamedTuple):
    """Up to 16 of a tile's splats, ready for blending."""

    numbers: np.ndarray
    footprints: np.ndarray
    """A square of their footprints' columns."""
    curves: np.ndarray
    """(6, 16): the fields of Curve."""
    masks: np.ndarray
    """int32 (2, 16): the blocks of the tile's upper half that they reach, and of its lower half."""
    x: np.ndarray
    y: np.ndarray
    """(8, 16): the pixel centres, within the tile, of each column and each row of blocks."""


class Curve(NamedTuple):
    """log2(alpha) = peak − (a·x + b·y + c)² − (d·y + e)², at (x, y) within the tile."""

    a: float
    b: float
    c: float
    d: float
    e: float
    peak: float


def new_group() -> Group:
    x, y = aligned_zeros(2, BLOCKS_ACROSS, LANES)
    corners = BLOCK_SIDE * np.arange(BLOCKS_ACROSS)[:, None] + 0.5
    x[:] = corners + np.arange(LANES) % BLOCK_SIDE
    y[:] = corners + np.arange(LANES) // BLOCK_SIDE
    numbers = np.zeros(LANES, np.int32)
    masks = aligned_zeros(2, LANES, dtype=np.int32)
    return Group(numbers, aligned_zeros(LANES, LANES), aligned_zeros(6, LANES), masks, x, y)


@routine
def read_group(
    footprints: np.ndarray, splats: np.ndarray, first: int, left: int, top: int, group: Group
) -> None:
    """Take splats[first : first + 16], for the tile whose corner is at (left, top)."""
    last = len(splats) - 1
    for lane in range(LANES):
        group.numbers[lane] = read(splats, min(first + lane, last))
        simd.prefetch(footprints, read(splats, min(first + LANES + lane, last)) * at.WIDTH)
    square = group.footprints
    read_columns(footprints, group.numbers, 0, square)
    x = column(square, at.CENTRE_X) - left
    y = column(square, at.CENTRE_Y) - top
    shear = column(square, at.SHEAR)
    a = column(square, at.SHARPNESS_X) * (_LOG2_E / 2) ** 0.5
    d = column(square, at.SHARPNESS_Y) * (_LOG2_E / 2) ** 0.5
    peak = log(column(square, at.OPACITY)) * _LOG2_E
    set_column(group.curves, 0, a)
    set_column(group.curves, 1, 0.0 - a * shear)
    set_column(group.curves, 2, a * (shear * y - x))
    set_column(group.curves, 3, d)
    set_column(group.curves, 4, 0.0 - d * y)
    set_column(group.curves, 5, peak)

    # In units where the ellipse is the unit circle, a row at t spans lean·t ± half_width·√(1 − t²).
    reach = sqrt(at_least(peak - _LEAST_POWER, 1e-12))
    per_half_height = d / reach
    half_width = reach / a / BLOCK_SIDE
    lean = shear / per_half_height / BLOCK_SIDE
    widest_at = lean / sqrt(lean * lean + half_width * half_width)
    centre = x / BLOCK_SIDE
    for half in range(2):
        mask = to_int(simd.broadcast(0.0, LANES))
        for band in range(BLOCKS_ACROSS // 2):
            upper = (BLOCK_SIDE * (half * BLOCKS_ACROSS // 2 + band) + 0.5 - y) * per_half_height
            lower = upper + (BLOCK_SIDE - 1) * per_half_height
            t = clamp(widest_at, upper, lower)
            right = centre + lean * t + half_width * sqrt(at_least(1.0 - t * t, 0.0))
            t = clamp(0.0 - widest_at, upper, lower)
            left_edge = centre + lean * t - half_width * sqrt(at_least(1.0 - t * t, 0.0))
            # A block's pixel centres run from 1/8 to 7/8 of its width.
            begin = to_int(clamp(left_edge + 0.125, 0.0, BLOCKS_ACROSS))
            end = to_int(clamp(right + 0.875, 0.0, BLOCKS_ACROSS))
            bits = ((1 << end) - 1) & (-1 << begin)
            mask |= simd.where((upper < 1.0) & (lower > -1.0), bits, 0) << band * BLOCKS_ACROSS
        store(group.masks, half * LANES, mask)


@inline
def blocks_of(group: Group, lane: int) -> int:
    return read(group.masks, LANES + lane) << 32 | read(group.masks, lane) & 0xFFFFFFFF


@inline
def curve_of(group: Group, lane: int) -> Curve:
    curves = group.curves
    return Curve(
        read(curves, lane),
        read(curves, LANES + lane),
        read(curves, 2 * LANES + lane),
        read(curves, 3 * LANES + lane),
        read(curves, 4 * LANES + lane),
        read(curves, 5 * LANES + lane),
    )


@inline
def value_of(group: Group, lane: int, footprint_column: int) -> float:
    return read(group.footprints, footprint_column * LANES + lane)


@inline
def pixel_centres(group: Group, block: int) -> tuple[Vec, Vec]:
    x = load(group.x, (block & BLOCKS_ACROSS - 1) * LANES, LANES)
    return x, load(group.y, (block >> 3) * LANES, LANES)


@inline
def alphas_at(curve: Curve, x: Vec, y: Vec, is_open: Vec) -> Vec:
    """Zero where a pixel is not open. The power of two is a cubic, good to 1e-4."""
    across = curve.a * x + (curve.b * y + curve.c)
    down = curve.d * y + curve.e
    power = (curve.peak - down * down) - across * across
    capped = at_most(power, _MOST_POWER)
    rounded = capped + _ROUNDER
    rest = capped - (rounded - _ROUNDER)
    series = 0.99992807 + rest * (0.69326099 + rest * (0.24261112 + rest * 0.05517167))
    bits = simd.float_to_bits(series) + (simd.float_to_bits(rounded) << 23)
    return simd.where(is_open & (power > _LEAST_POWER), simd.bits_to_float(bits), 0.0)
