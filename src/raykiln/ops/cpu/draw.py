"""Drawing rays on a CPU. A whole tile is one vector, and its neighbours are shuffles of it."""

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel
from raykiln.ops.cpu.lenses import cast
from raykiln.ops.cpu.simd import LANES, Vec, absolute, load, read, store
from raykiln.ops.draw import (
    AREA,
    CONTRAST_FLOOR,
    LEAST_PRIORITY,
    LEAST_WEIGHT,
    NEIGHBOURS,
    SIDE,
    TILE_FLOOR,
    Picks,
    brightness,
)
from raykiln.runtime.threads import run_ranges

__all__ = ["cast", "choose", "pick"]

_RAYS_PER_TASK = 2**15
_PREFETCH_AHEAD = 4
"""Tiles that are on their way from memory while one is weighed."""

_brightness = inline(brightness)
_left, _right, _above, _below = map(simd.picker, NEIGHBOURS)
# These take a vector with zeros joined in front, and move it up by so many lanes.
_by_1, _by_2, _by_4, _by_8, _by_16, _by_32 = (
    simd.picker(range(AREA - 2**power, 2 * AREA - 2**power)) for power in range(6)
)


@kernel
def _choose(
    roots: np.ndarray,
    mean: float,
    offset: float,
    hop: int,
    places: np.ndarray,
    importance_weight: np.ndarray,
) -> None:
    """One walk along the tiles. Each choice is written `hop` places on from the last."""
    count = len(places)
    floor = TILE_FLOOR * mean + LEAST_PRIORITY
    gap = (mean + floor) * len(roots) / count
    tile = 0
    at = 0
    running = read(roots, 0) + floor
    for number in range(count):
        while running < (number + offset) * gap and tile < len(roots) - 1:
            tile += 1
            running += read(roots, tile) + floor
        places[at] = tile
        importance_weight[at] = (mean + floor) / (read(roots, tile) + floor)
        at += hop - count * (at + hop >= count)


def choose(errors: Tensor, count: int, offset: float, stride: int) -> tuple[Tensor, Tensor]:
    roots = np.sqrt(array(errors))
    places = torch.empty(count, dtype=torch.int64)
    importance_weight = torch.empty(count)
    hop = pow(stride, -1, count)
    _choose(roots, float(roots.mean()), float(offset), hop, array(places), array(importance_weight))
    return places, importance_weight


@inline
def _running_sums(sums: Vec) -> Vec:
    zeros = simd.broadcast(0.0, AREA)
    sums += _by_1(simd.join(zeros, sums))
    sums += _by_2(simd.join(zeros, sums))
    sums += _by_4(simd.join(zeros, sums))
    sums += _by_8(simd.join(zeros, sums))
    sums += _by_16(simd.join(zeros, sums))
    return sums + _by_32(simd.join(zeros, sums))


@inline
def _weights(words: Vec) -> Vec:
    """How likely each pixel of a tile is to be picked, up to a common factor."""
    levels = simd.to_float(_brightness(words))
    contrast = absolute(levels - _left(levels)) + absolute(levels - _right(levels))
    contrast += absolute(levels - _above(levels)) + absolute(levels - _below(levels))
    return contrast + (np.floor(simd.total(contrast) * (CONTRAST_FLOOR / AREA)) + LEAST_WEIGHT)


@kernel
def _pick(
    tiles: np.ndarray,
    origins: np.ndarray,
    places: np.ndarray,
    chances: np.ndarray,
    backgrounds: np.ndarray,
    out: Picks,
    scratch: np.ndarray,
) -> None:
    for ray, place in enumerate(places):
        coming = places[min(ray + _PREFETCH_AHEAD, len(places) - 1)]
        simd.prefetch(origins, 3 * coming)
        for line in range(0, AREA + 1, LANES):
            simd.prefetch(tiles, coming * AREA + line)
        weights = _weights(load(tiles, place * AREA, AREA))
        total = simd.total(weights)
        past = simd.mask_bits(_running_sums(weights) > chances[ray] * total)
        number = min(simd.lowest_bit(past), AREA - 1)
        store(scratch, 0, weights)
        out.importance_weight[ray] = total / AREA / read(scratch, number)
        out.frames[ray] = origins[place, 0]
        out.x[ray] = origins[place, 1] + number % SIDE + 0.5
        out.y[ray] = origins[place, 2] + number // SIDE + 0.5
        word = out.words[ray] = read(tiles, place * AREA + number)
        for channel in range(3):
            behind = backgrounds[ray, channel]
            front = (word >> 8 * channel & 255) / 255
            out.colours[ray, channel] = behind + (front - behind) * ((word >> 24 & 255) / 255)


def pick(
    tiles: Tensor, origins: Tensor, places: Tensor, chances: Tensor, backgrounds: Tensor
) -> Picks:
    frames, words = torch.empty(2, len(places), dtype=torch.int32)
    x, y, importance_weight = torch.empty(3, len(places))
    picks = Picks(frames, x, y, words, torch.empty_like(backgrounds), importance_weight)

    def work(start: int, stop: int) -> None:
        rays = slice(start, stop)
        _pick(
            array(tiles),
            array(origins),
            array(places)[rays],
            array(chances)[rays],
            array(backgrounds)[rays],
            Picks._make(array(tensor)[rays] for tensor in picks),
            np.empty(AREA, np.float32),
        )

    run_ranges(work, len(places), _RAYS_PER_TASK)
    return picks
