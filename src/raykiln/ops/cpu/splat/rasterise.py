"""Blending a picture, tile by tile and front to back."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.ops import splat_records as at
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, kernel, routine
from raykiln.ops.cpu.simd import LANES, load, store
from raykiln.ops.cpu.splat.binning import TILE_SIDE, bin_arrays, longest_first
from raykiln.ops.cpu.splat.columns import aligned_zeros, column, set_column
from raykiln.ops.cpu.splat.coverage import (
    BLOCK_SIDE,
    BLOCKS,
    BLOCKS_ACROSS,
    Group,
    alphas_at,
    blocks_of,
    curve_of,
    new_group,
    pixel_centres,
    read_group,
    value_of,
)
from raykiln.ops.cpu.splat.tickets import on_all_threads, own_scratch
from raykiln.ops.splat_records import Bins, Projected, View, Workspace

_RED, _GREEN, _BLUE, _TRANSMITTANCE, _DEPTH, _PLANES = range(6)
"""A block's state is a vector of each."""


class _Scratch(NamedTuple):
    group: Group
    state: np.ndarray


def _new_scratch(_size: int) -> _Scratch:
    return _Scratch(new_group(), aligned_zeros(BLOCKS * _PLANES, LANES))


@routine
def _blocks_in_picture(columns: int, rows: int) -> int:
    """The mask of a tile that has only so many pixels left of the picture, across and down."""
    row = (1 << min(-(-columns // BLOCK_SIDE), BLOCKS_ACROSS)) - 1
    mask = 0
    for band in range(min(-(-rows // BLOCK_SIDE), BLOCKS_ACROSS)):
        mask |= row << band * BLOCKS_ACROSS
    return mask


@routine
def _blend(
    group: Group,
    count: int,
    corner: tuple[int, int],
    open_blocks: int,
    stop: float,
    state: np.ndarray,
) -> int:
    """Gives the blocks that are still open."""
    for lane in range(count):
        blocks = blocks_of(group, lane) & open_blocks
        curve = curve_of(group, lane)
        red = value_of(group, lane, at.COLOUR)
        green = value_of(group, lane, at.COLOUR + 1)
        blue = value_of(group, lane, at.COLOUR + 2)
        by_x = value_of(group, lane, at.DEPTH_BY_X)
        by_y = value_of(group, lane, at.DEPTH_BY_Y)
        corner_depth = value_of(group, lane, at.DEPTH)
        corner_depth += by_x * (np.float32(corner[0]) - value_of(group, lane, at.CENTRE_X))
        corner_depth += by_y * (np.float32(corner[1]) - value_of(group, lane, at.CENTRE_Y))
        while blocks:
            block = simd.lowest_bit(blocks)
            blocks &= blocks - 1
            own = block * _PLANES
            x, y = pixel_centres(group, block)
            transmittance = column(state, own + _TRANSMITTANCE)
            is_open = transmittance > stop
            open_blocks ^= int(simd.mask_bits(is_open) == 0) << block
            weight = alphas_at(curve, x, y, is_open) * transmittance
            set_column(state, own + _TRANSMITTANCE, transmittance - weight)
            set_column(state, own + _RED, column(state, own + _RED) + weight * red)
            set_column(state, own + _GREEN, column(state, own + _GREEN) + weight * green)
            set_column(state, own + _BLUE, column(state, own + _BLUE) + weight * blue)
            in_front = (weight > 0.0) & (transmittance > 0.5)
            depth = corner_depth + by_x * x + by_y * y
            simd.store_where(in_front, state, (own + _DEPTH) * LANES, depth)
    return open_blocks


@routine
def _write_tile(state: np.ndarray, left: int, top: int, picture: np.ndarray) -> None:
    """Each plane of `picture` (5, H, W) is written a block's row at a time."""
    _, height, width = picture.shape
    for block in range(BLOCKS):
        own = block * _PLANES + _TRANSMITTANCE
        set_column(state, own, 1.0 - column(state, own))
    columns = min(width - left, TILE_SIDE)
    for plane in range(_PLANES):
        for row in range(min(height - top, TILE_SIDE)):
            first_block = row // BLOCK_SIDE * BLOCKS_ACROSS
            source = (first_block * _PLANES + plane) * LANES + row % BLOCK_SIDE * BLOCK_SIDE
            target = (plane * height + top + row) * width + left
            for block in range(columns // BLOCK_SIDE):
                pixels = load(state, source + block * _PLANES * LANES, BLOCK_SIDE)
                store(picture, target + block * BLOCK_SIDE, pixels)
            source += columns // BLOCK_SIDE * _PLANES * LANES
            for x in range(columns - columns % BLOCK_SIDE, columns):
                picture[plane, top + row, left + x] = simd.read(state, source + x % BLOCK_SIDE)


@kernel
def _rasterise(
    footprints: np.ndarray,
    bins: Bins,
    order: np.ndarray,
    stop: float,
    picture: np.ndarray,
    counter: np.ndarray,
    scratch: _Scratch,
) -> None:
    _, height, width = picture.shape
    across = -(-width // TILE_SIDE)
    while True:
        ticket = simd.take_ticket(counter)
        if ticket >= len(order):
            return
        tile = order[ticket]
        left = tile % across * TILE_SIDE
        top = tile // across * TILE_SIDE
        for own in range(0, BLOCKS * _PLANES, _PLANES):
            for plane in range(_PLANES):
                clear = simd.broadcast(plane == _TRANSMITTANCE, LANES)
                set_column(scratch.state, own + plane, clear)
        splats = bins.splats[bins.starts[tile] : bins.starts[tile + 1]]
        open_blocks = _blocks_in_picture(width - left, height - top)
        for first in range(0, len(splats), LANES):
            read_group(footprints, splats, first, left, top, scratch.group)
            count = min(len(splats) - first, LANES)
            open_blocks = _blend(
                scratch.group, count, (left, top), open_blocks, stop, scratch.state
            )
            if not open_blocks:
                break
        _write_tile(scratch.state, left, top, picture)


def rasterise(
    projected: Projected, bins: Bins, view: View, stop: float, space: Workspace
) -> Tensor:
    picture = np.empty((_PLANES, view.height, view.width), np.float32)
    footprints = array(projected.footprints)
    arrays = bin_arrays(bins)
    order = longest_first(bins)

    def work(counter: np.ndarray) -> None:
        scratch = own_scratch(_new_scratch)
        _rasterise(footprints, arrays, order, np.float32(stop), picture, counter, scratch)

    on_all_threads(work, len(order))
    return torch.from_numpy(picture).permute(1, 2, 0)
