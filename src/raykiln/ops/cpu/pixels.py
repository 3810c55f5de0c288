"""Picking pixels on a CPU: a whole tile is one vector, and its neighbours are shuffles of it."""

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel
from raykiln.ops.cpu.simd import LANES, Vec, absolute, load, read, store
from raykiln.ops.pixels import AREA, FLOOR_SHARE, LEAST_CHANCE, SIDES, Picks, shade

_AHEAD = 4
"""Tiles that are on their way from memory while one is weighed."""

_shade = inline(shade)
_left, _right, _above, _below = map(simd.picker, SIDES)
# These take a vector with zeros joined in front, and move it up by so many lanes.
_by_1, _by_2, _by_4, _by_8, _by_16, _by_32 = (
    simd.picker(range(AREA - 2**power, 2 * AREA - 2**power)) for power in range(6)
)


@inline
def _running_sums(sums: Vec) -> Vec:
    zeros = simd.splat(0.0, AREA)
    sums += _by_1(simd.join(zeros, sums))
    sums += _by_2(simd.join(zeros, sums))
    sums += _by_4(simd.join(zeros, sums))
    sums += _by_8(simd.join(zeros, sums))
    sums += _by_16(simd.join(zeros, sums))
    return sums + _by_32(simd.join(zeros, sums))


@kernel
def _pick(
    tiles: np.ndarray, places: np.ndarray, chances: np.ndarray, out: Picks, scratch: np.ndarray
) -> None:
    for ray in range(len(places)):
        for line in range(0, AREA, LANES):
            simd.prefetch(tiles, places[min(ray + _AHEAD, len(places) - 1)] * AREA + line)
        start = places[ray] * AREA
        shades = simd.to_float(_shade(load(tiles, start, AREA)))
        contrast = absolute(shades - _left(shades)) + absolute(shades - _right(shades))
        contrast += absolute(shades - _above(shades)) + absolute(shades - _below(shades))
        weights = contrast + (np.floor(simd.total(contrast) * (FLOOR_SHARE / AREA)) + LEAST_CHANCE)
        total = simd.total(weights)
        past = simd.mask_bits(_running_sums(weights) > chances[ray] * total)
        number = min(simd.lowest_bit(past), AREA - 1)
        store(scratch, 0, weights)
        out.numbers[ray], out.words[ray] = number, read(tiles, start + number)
        out.rarity[ray] = total / AREA / read(scratch, number)


def pick(tiles: Tensor, places: Tensor, chances: Tensor) -> Picks:
    numbers, words = torch.empty(2, len(places), dtype=torch.int32)
    picks = Picks(numbers, words, torch.empty(len(places)))
    out = Picks(*map(array, picks))  # type: ignore[arg-type]
    _pick(array(tiles), array(places), array(chances), out, np.empty(AREA, np.float32))
    return picks
