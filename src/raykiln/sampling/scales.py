"""Training on each photo at several scales, as anti-aliasing needs.

A pixel at a half, a quarter or an eighth of the size is the mean of a block of an 8×8 tile. So the
smaller pictures are never stored: some of the rays that were drawn just take a block of their tile.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from raykiln.data.pixels import IGNORED_WORD
from raykiln.data.tiles import TILE
from raykiln.geometry.camera import Camera
from raykiln.ops.draw import Picks

_SIDES = (2, 4, TILE)
"""Of the blocks, in pixels."""
_PERIOD = 20
"""Of this many rays, one takes a block of each side. Small pictures are quick to learn."""


def footprint(camera: Camera) -> float:
    """A pixel's width at a distance of 1."""
    return 1 / math.sqrt(camera.fx * camera.fy)


def shrink_factors(cameras: Sequence[Camera]) -> list[float]:
    """For each camera, how many times larger the largest copy of its picture is. Mostly 1."""
    pictures = [(c.world_from_camera.tobytes(), round(c.fx / c.width, 2)) for c in cameras]
    largest: dict[object, int] = {}
    for picture, camera in zip(pictures, cameras, strict=True):
        largest[picture] = max(largest.get(picture, 0), camera.width)
    return [largest[picture] / c.width for picture, c in zip(pictures, cameras, strict=True)]


def largest_copies(cameras: Sequence[Camera]) -> list[Camera]:
    return [c for c, factor in zip(cameras, shrink_factors(cameras), strict=True) if factor == 1]


def widest_footprint(cameras: Sequence[Camera]) -> float:
    """That of a typical photo at the smallest scale that is trained on."""
    footprints = sorted(map(footprint, largest_copies(cameras)))
    smallest = max(shrink_factors(cameras))
    return footprints[len(footprints) // 2] * (smallest if smallest > 1 else _SIDES[-1])


class Scales:
    """Where a data set has its own smaller copies of the photos, those are used instead."""

    def __init__(self, cameras: Sequence[Camera], device: torch.device) -> None:
        factors = shrink_factors(cameras)
        self._sides = _SIDES if max(factors) == 1 else ()
        self._factors = torch.tensor(factors, device=device)
        self._footprints = torch.tensor(list(map(footprint, cameras)), device=device)
        self._blocks = {side: _blocks(side).to(device) for side in self._sides}

    def spread(
        self,
        picks: Picks,
        tiles: Tensor,
        origins: Tensor,
        places: Tensor,
        chances: Tensor,
        backgrounds: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Turn some of `picks` into blocks, in place. The rest is what `pick_pixels` was given.

        Gives each ray's footprint, and a factor on its loss: a small copy has few pixels to be
        drawn, so each must count for more.
        """
        footprints = self._footprints.index_select(0, picks.frames)
        factors = self._factors.index_select(0, picks.frames)
        for first, side in enumerate(self._sides):
            some = slice(first, None, _PERIOD)
            blocks = self._blocks[side]
            numbers = blocks.index_select(0, (chances[some] * len(blocks)).long())
            words = tiles.take(places[some, None] * TILE**2 + numbers)
            _, left, top = origins.index_select(0, places[some]).T
            picks.x[some] = left + numbers[:, 0] % TILE + side / 2
            picks.y[some] = top + numbers[:, 0] // TILE + side / 2
            picks.colours[some] = _mean_colour(words, backgrounds[some])
            is_masked = (words == IGNORED_WORD).any(1)
            picks.words[some] = words[:, 0].masked_fill(is_masked, IGNORED_WORD)
            picks.importance_weight[some].fill_(1)
            footprints[some] *= side
        return footprints, factors


def _blocks(side: int) -> Tensor:
    """(blocks, side²): the numbers of the pixels in each block of a tile."""
    numbers = torch.arange(TILE**2).view(TILE // side, side, TILE // side, side)
    return numbers.transpose(1, 2).reshape(-1, side**2)


def _mean_colour(words: Tensor, backgrounds: Tensor) -> Tensor:
    """(N, 3), of the RGBA words (N, pixels) over the backgrounds."""
    red, green, blue, alpha = (words >> 8 * channel & 255 for channel in range(4))
    terms = red * alpha, green * alpha, blue * alpha, 255 * alpha
    sums = torch.stack([term.sum(1, dtype=torch.int32) for term in terms], dim=1)
    premultiplied, opacity = (sums / (255**2 * words.shape[1])).split(3, dim=1)
    return premultiplied + backgrounds * (1 - opacity)
