"""Picking a pixel in an 8×8 tile, more often on an edge, which is where a model's errors are.

A pixel's contrast is the sum of its differences from its four neighbours, with the tile mirrored
at its rim. Its chance is that plus a floor. All are whole numbers, so the twins agree exactly.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend

SIDE = 8
AREA = SIDE * SIDE
FLOOR_SHARE = 0.3125
"""Of the tile's mean contrast."""
LEAST_CHANCE = 8
"""Noise of about one grey level is not an edge."""


def neighbours(right: int, down: int) -> list[int]:
    """For each pixel of a tile, the number of the one beside it."""

    def mirrored(place: int) -> int:
        return SIDE - 1 - abs(SIDE - 1 - abs(place))

    return [
        mirrored(y + down) * SIDE + mirrored(x + right) for y in range(SIDE) for x in range(SIDE)
    ]


SIDES = [neighbours(*shift) for shift in ((-1, 0), (1, 0), (0, -1), (0, 1))]


def shade(words: Any) -> Any:
    """Brightness, raised by opacity so that a black subject has an outline. Kernels share it."""
    luma = (words & 255) + (words >> 7 & 510) + (words >> 16 & 255)
    return (luma + 512) * (words >> 24 & 255) >> 9


class Picks(NamedTuple):
    numbers: Tensor
    """int32 (N,): within the tile, row by row."""
    words: Tensor
    """int32 (N,): RGBA."""
    rarity: Tensor
    """(N,): how much more often an even pick would have been that pixel."""


def pick_pixels(tiles: Tensor, places: Tensor, chances: Tensor, backend: Backend) -> Picks:
    """A pixel from each of tiles[places]. `tiles` is RGBA words, and `chances` are in [0, 1)."""
    check("tiles", tiles, (None, AREA), torch.int32)
    check("places", places, (None,), torch.int64)
    check("chances", chances, (len(places),))
    places = places.clamp(0, len(tiles) - 1)
    # A GPU does the sums of a whole round in a few launches of PyTorch's own ops.
    return twin("cpu" if backend == "cpu" else "reference", "pixels").pick(tiles, places, chances)
