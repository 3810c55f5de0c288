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
    FLOOR_SHARE,
    LEAST_CHANCE,
    LEAST_PRIORITY,
    SIDE,
    SIDES,
    TILE_FLOOR,
    Picks,
    shade,
)
from raykiln.runtime.threads import run_ranges

__all__ = ["cast", "choose", "pick"]

_CHUNK = 2**15
_AHEAD = 4
"""Tiles that are on their way from memory while one is weighed."""

_shade = inline(shade)
_left, _right, _above, _below = map(simd.picker, SIDES)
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
    count, floor = len(places), TILE_FLOOR * mean + LEAST_PRIORITY
    gap = (mean + floor) * len(roots) / count
    tile, at, running = 0, 0, read(roots, 0) + floor
    for number in range(count):
        while running < (number + offset) * gap and tile < len(roots) - 1:
            tile += 1
            running += read(roots, tile) + floor
        places[at], importance_weight[at] = tile, (mean + floor) / (read(roots, tile) + floor)
        at += hop - count * (at + hop >= count)


def choose(errors: Tensor, count: int, offset: float, stride: int) -> tuple[Tensor, Tensor]:
    roots = np.sqrt(array(errors))
    places, importance_weight = torch.empty(count, dtype=torch.int64), torch.empty(count)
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
    shades = simd.to_float(_shade(words))
    contrast = absolute(shades - _left(shades)) + absolute(shades - _right(shades))
    contrast += absolute(shades - _above(shades)) + absolute(shades - _below(shades))
    return contrast + (np.floor(simd.total(contrast) * (FLOOR_SHARE / AREA)) + LEAST_CHANCE)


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
        coming = places[min(ray + _AHEAD, len(places) - 1)]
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
            behind, front = backgrounds[ray, channel], (word >> 8 * channel & 255) / 255
            out.colours[ray, channel] = behind + (front - behind) * ((word >> 24 & 255) / 255)


def pick(
    tiles: Tensor, origins: Tensor, places: Tensor, chances: Tensor, backgrounds: Tensor
) -> Picks:
    frames, words = torch.empty(2, len(places), dtype=torch.int32)
    x, y, importance_weight = torch.empty(3, len(places))
    picks = Picks(frames, x, y, words, torch.empty_like(backgrounds), importance_weight)

    def work(start: int, stop: int) -> None:
        given = (array(tensor)[start:stop] for tensor in (places, chances, backgrounds))
        out = Picks._make(array(tensor)[start:stop] for tensor in picks)
        _pick(array(tiles), array(origins), *given, out, np.empty(AREA, np.float32))

    run_ranges(work, len(places), _CHUNK)
    return picks
