"""Blending a tile and differentiating it, with a tape of the visits that mattered.

The forward pass writes each visit's alphas and weights on the tape. The backward pass reads it back
to front, keeping one number for each pixel: the colour behind, dotted with the loss's gradient.
So it needs no exponential and no division.
"""

from typing import NamedTuple

import numpy as np

from raykiln.ops import splat_records as at
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import routine
from raykiln.ops.cpu.simd import LANES, read
from raykiln.ops.cpu.splat.columns import aligned_zeros, column, fold, set_column
from raykiln.ops.cpu.splat.coverage import (
    BLOCKS,
    Group,
    alphas_at,
    blocks_of,
    curve_of,
    pixel_centres,
    value_of,
)

RED, GREEN, BLUE, TRANSMITTANCE, PLANES = range(5)
"""A block's state is a vector of each. For the backward pass, the colours become the loss's
gradient, and the transmittance becomes what is BEHIND."""
BEHIND = TRANSMITTANCE

GROUP_VISITS = LANES * BLOCKS + 1
"""The most room that one group takes on the tape."""


class Tape(NamedTuple):
    values: np.ndarray
    """(visits, 2, 16): alphas, then weights."""
    blocks: np.ndarray
    """uint8 (visits,)"""
    ends: np.ndarray
    """(pairs + 1,): the tile's pair i made the visits from ends[i] up to ends[i + 1]."""


def new_visits(count: int) -> tuple[np.ndarray, np.ndarray]:
    return aligned_zeros(count, 2, LANES), np.zeros(count, np.uint8)


def new_ends(pairs: int) -> np.ndarray:
    return np.zeros(pairs + 1, np.int32)


@routine
def blend_group(
    group: Group,
    first: int,
    count: int,
    open_blocks: int,
    stop: float,
    state: np.ndarray,
    tape: Tape,
) -> int:
    """The group is the tile's pairs from `first` on. Gives the blocks that are still open."""
    visit = np.int64(read(tape.ends, first))
    for lane in range(count):
        blocks = blocks_of(group, lane) & open_blocks
        curve = curve_of(group, lane)
        red = value_of(group, lane, at.COLOUR)
        green = value_of(group, lane, at.COLOUR + 1)
        blue = value_of(group, lane, at.COLOUR + 2)
        while blocks:
            block = simd.lowest_bit(blocks)
            blocks &= blocks - 1
            own = block * PLANES
            x, y = pixel_centres(group, block)
            transmittance = column(state, own + TRANSMITTANCE)
            is_open = transmittance > stop
            open_blocks ^= int(simd.mask_bits(is_open) == 0) << block
            alpha = alphas_at(curve, x, y, is_open)
            weight = alpha * transmittance
            set_column(state, own + TRANSMITTANCE, transmittance - weight)
            set_column(state, own + RED, column(state, own + RED) + weight * red)
            set_column(state, own + GREEN, column(state, own + GREEN) + weight * green)
            set_column(state, own + BLUE, column(state, own + BLUE) + weight * blue)
            # A visit that met only closed pixels is written over by the next, with no branch.
            set_column(tape.values, 2 * visit, alpha)
            set_column(tape.values, 2 * visit + 1, weight)
            tape.blocks[np.uint64(visit)] = block
            visit += simd.mask_bits(is_open) != 0
        tape.ends[np.uint64(first + lane + 1)] = visit
    return open_blocks


@routine
def differentiate_pairs(
    footprints: np.ndarray,
    splats: np.ndarray,
    slots: np.ndarray,
    corner: tuple[int, int],
    group: Group,
    state: np.ndarray,
    tape: Tape,
    parts: np.ndarray,
) -> None:
    """Write the screen gradient of each pair that was blended, back to front."""
    zero = simd.broadcast(0.0, LANES)
    for pair in range(len(splats) - 1, -1, -1):
        simd.prefetch(parts, read(slots, max(pair - 8, 0)) * at.WIDTH)
        first_visit = read(tape.ends, pair)
        visit = read(tape.ends, pair + 1)
        if visit == first_visit:
            set_column(parts, read(slots, pair), zero)
            continue
        own = read(splats, pair) * at.WIDTH
        centre_x = read(footprints, own + at.CENTRE_X) - np.float32(corner[0])
        centre_y = read(footprints, own + at.CENTRE_Y) - np.float32(corner[1])
        red = read(footprints, own + at.COLOUR)
        green = read(footprints, own + at.COLOUR + 1)
        blue = read(footprints, own + at.COLOUR + 2)
        sum_q = sum_qx = sum_qy = sum_qxx = sum_qxy = sum_qyy = zero
        sum_red = sum_green = sum_blue = sum_weight = sum_error = zero
        while visit > first_visit:
            visit -= 1
            block = np.int64(read(tape.blocks, visit))
            weight = column(tape.values, 2 * visit + 1)
            by_red = column(state, block * PLANES + RED)
            by_green = column(state, block * PLANES + GREEN)
            by_blue = column(state, block * PLANES + BLUE)
            behind = column(state, block * PLANES + BEHIND)
            lead = by_red * red + by_green * green + by_blue * blue - behind
            set_column(
                state, block * PLANES + BEHIND, behind + column(tape.values, 2 * visit) * lead
            )
            x, y = pixel_centres(group, block)
            dx = x - centre_x
            dy = y - centre_y
            q = weight * lead
            qx = q * dx
            qy = q * dy
            sum_q += q
            sum_qx += qx
            sum_qy += qy
            sum_qxx += qx * dx
            sum_qxy += qx * dy
            sum_qyy += qy * dy
            sum_red += weight * by_red
            sum_green += weight * by_green
            sum_blue += weight * by_blue
            sum_weight += weight
            sum_error += simd.absolute(q)
        if min(red, green, blue) == 0:
            sum_red *= np.float32(red > 0)
            sum_green *= np.float32(green > 0)
            sum_blue *= np.float32(blue > 0)
        first_four = fold(fold(sum_q, sum_qx), fold(sum_qy, sum_qxx))
        second_four = fold(fold(sum_qxy, sum_qyy), fold(sum_red, sum_green))
        last_three = fold(fold(sum_blue, sum_weight), fold(sum_error, zero))
        totals = fold(fold(first_four, second_four), fold(last_three, zero))
        set_column(parts, read(slots, pair), totals)
