"""A tile is blended, compared with the photo and differentiated while it is in cache."""

from typing import NamedTuple

import numpy as np
import torch

from raykiln.ops import splat_records as at
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.simd import LANES, Vec, to_float, to_int, total
from raykiln.ops.cpu.splat.binning import TILE_SIDE, bin_arrays, longest_first
from raykiln.ops.cpu.splat.columns import aligned_zeros, column, columns3, set_column, set_columns3
from raykiln.ops.cpu.splat.coverage import (
    BLOCKS,
    Group,
    new_group,
    pixel_centres,
    read_group,
)
from raykiln.ops.cpu.splat.tape import (
    BEHIND,
    GROUP_VISITS,
    PLANES,
    RED,
    TRANSMITTANCE,
    Tape,
    blend_group,
    differentiate_pairs,
    new_ends,
    new_visits,
)
from raykiln.ops.cpu.splat.tickets import on_all_threads, own_scratch
from raykiln.ops.cpu.splat.vectors import dot, minus, plus, scaled, times
from raykiln.ops.splat_records import (
    Bins,
    Fit,
    Lattice,
    Projected,
    ScreenGradients,
    Target,
    View,
    Workspace,
)

FIRST_VISITS = 2**13
_DONE = -1


class Scratch(NamedTuple):
    group: Group
    state: np.ndarray
    words: np.ndarray
    """int32 (blocks, 16): the tile's part of the photo."""


class Frame(NamedTuple):
    footprints: np.ndarray
    width: int
    height: int
    lattice: Lattice
    """Which of the photo's pixels make up a picture of that size."""
    target: Target
    stop: float
    parts: np.ndarray
    totals: np.ndarray
    """(tiles, 5)"""


def new_scratch(_size: int) -> Scratch:
    words = aligned_zeros(BLOCKS, LANES, dtype=np.int32)
    return Scratch(new_group(), aligned_zeros(BLOCKS * PLANES, LANES), words)


@routine
def _read_photo(frame: Frame, left: int, top: int, scratch: Scratch) -> None:
    """Pixels past the picture's edge are marked as ignored."""
    stride, first_column, first_row = frame.lattice
    photo = frame.target.pixels
    for block in range(BLOCKS):
        x, y = pixel_centres(scratch.group, block)
        across = to_int(x) + left
        down = to_int(y) + top
        places = (down * stride + first_row) * photo.shape[1] + across * stride + first_column
        inside = (across < frame.width) & (down < frame.height)
        words = simd.gather_where(inside, photo, places, frame.target.ignored)
        set_column(scratch.words, block, words)


@inline
def _byte(words: Vec, number: int) -> Vec:
    return to_float(words >> 8 * number & 255) * (1 / 255)


@routine
def _differentiate_loss(frame: Frame, scratch: Scratch, totals: np.ndarray) -> None:
    """Turn the blocks' colours into the loss's gradient, as `tape` describes."""
    target = frame.target
    state = scratch.state
    zero = simd.broadcast(0.0, LANES)
    by_gain = zero, zero, zero
    squared_errors = pixel_count = zero
    for block in range(BLOCKS):
        own = block * PLANES
        photo = column(scratch.words, block)
        counts = simd.where(photo != target.ignored, zero + 1.0, 0.0)
        alpha = _byte(photo, 3)
        truth = scaled((_byte(photo, 0), _byte(photo, 1), _byte(photo, 2)), alpha)
        colour = times(columns3(state, own + RED), target.gain)
        clearer = column(state, own + TRANSMITTANCE) - (1.0 - alpha)
        error = plus(minus(colour, truth), scaled(target.background, clearer))
        squared = dot(error, error)
        steepness = counts / (
            simd.sqrt(squared + target.softness**2) * (frame.width * frame.height)
        )
        gradient = scaled(error, steepness)
        set_columns3(state, own + RED, times(gradient, target.gain))
        set_column(state, own + BEHIND, dot(gradient, target.background))
        by_gain = plus(by_gain, times(gradient, colour))
        squared_errors += squared * counts
        pixel_count += counts
    for channel in range(3):
        totals[channel] = total(by_gain[channel])
    totals[3] = total(squared_errors) / 3
    totals[4] = total(pixel_count)


@routine
def fit_tile(
    frame: Frame, tile: int, splats: np.ndarray, slots: np.ndarray, scratch: Scratch, tape: Tape
) -> bool:
    """False if the tape is too short."""
    across = -(-frame.width // TILE_SIDE)
    left = tile % across * TILE_SIDE
    top = tile // across * TILE_SIDE
    zero = simd.broadcast(0.0, LANES)
    _read_photo(frame, left, top, scratch)
    open_blocks = 0
    for block in range(BLOCKS):
        counts = column(scratch.words, block) != frame.target.ignored
        open_blocks |= int(simd.mask_bits(counts) != 0) << block
        set_columns3(scratch.state, block * PLANES + RED, (zero, zero, zero))
        set_column(scratch.state, block * PLANES + TRANSMITTANCE, simd.where(counts, 1.0, zero))

    blended = 0
    while blended < len(splats) and open_blocks:
        if tape.ends[blended] + GROUP_VISITS > len(tape.blocks):
            return False
        read_group(frame.footprints, splats, blended, left, top, scratch.group)
        count = min(len(splats) - blended, LANES)
        open_blocks = blend_group(
            scratch.group, blended, count, open_blocks, frame.stop, scratch.state, tape
        )
        blended += count
    _differentiate_loss(frame, scratch, frame.totals[tile])
    differentiate_pairs(
        frame.footprints,
        splats[:blended],
        slots,
        (left, top),
        scratch.group,
        scratch.state,
        tape,
        frame.parts,
    )
    for slot in slots[blended:]:
        set_column(frame.parts, slot, zero)
    return True


@kernel
def _fit_tiles(
    frame: Frame,
    bins: Bins,
    order: np.ndarray,
    ticket: int,
    counter: np.ndarray,
    scratch: Scratch,
    tape: Tape,
) -> int:
    """Begins with `ticket`, unless that is _DONE. Gives a ticket that needs a longer tape."""
    if ticket == _DONE:
        ticket = simd.take_ticket(counter)
    while ticket < len(order):
        tile = order[ticket]
        own = slice(bins.starts[tile], bins.starts[tile + 1])
        if not fit_tile(frame, tile, bins.splats[own], bins.slots[own], scratch, tape):
            return ticket
        ticket = simd.take_ticket(counter)
    return _DONE


def fit(
    projected: Projected, bins: Bins, view: View, stop: float, target: Target, space: Workspace
) -> Fit:
    parts = space.empty("parts", len(bins.slots), at.WIDTH)
    order = longest_first(bins)
    arrays = bin_arrays(bins)
    frame = Frame(
        footprints=array(projected.footprints),
        width=view.width,
        height=view.height,
        lattice=Lattice(1, 0, 0),
        stop=np.float32(stop),  # type: ignore[arg-type]
        target=target._replace(pixels=array(target.pixels)),  # type: ignore[arg-type]
        parts=array(parts),
        totals=np.empty((len(order), 5), np.float32),
    )
    longest = int(np.diff(arrays.starts).max())

    def work(counter: np.ndarray) -> None:
        ends = own_scratch(new_ends, longest)
        visits = FIRST_VISITS
        ticket = _DONE
        while True:
            tape = Tape(*own_scratch(new_visits, visits), ends)
            ticket = _fit_tiles(
                frame, arrays, order, ticket, counter, own_scratch(new_scratch), tape
            )
            if ticket == _DONE:
                return
            visits = len(tape.blocks) + 1

    on_all_threads(work, len(order))
    return Fit(ScreenGradients(parts, bins.offsets), torch.from_numpy(frame.totals.sum(0)))
