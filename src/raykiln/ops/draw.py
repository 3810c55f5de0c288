"""Drawing training rays: choose 8×8 tiles by their error, pick a pixel in each, and cast its ray.

A pixel is picked more often on an edge, which is where a model's errors are. Its contrast is the
sum of its differences from its four neighbours, with the tile mirrored at its rim, and its weight
is that plus a floor. All are whole numbers, so the twins agree exactly.
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from raykiln.geometry.camera import CameraStack, Rays
from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend

SIDE = 8
AREA = SIDE * SIDE
CONTRAST_FLOOR = 0.3125
"""Added to every pixel's weight, as a fraction of the tile's mean contrast."""
LEAST_WEIGHT = 8
"""Noise of about one grey level is not an edge."""
TILE_FLOOR = 0.1
"""Added to every tile's priority, as a fraction of the mean, so that none is forgotten."""
LEAST_PRIORITY = 1e-9

_GOLDEN = (math.sqrt(5) - 1) / 2


def _neighbours(right: int, down: int) -> list[int]:
    """For each pixel of a tile, the number of the one beside it."""

    def mirrored(place: int) -> int:
        return SIDE - 1 - abs(SIDE - 1 - abs(place))

    return [
        mirrored(y + down) * SIDE + mirrored(x + right) for y in range(SIDE) for x in range(SIDE)
    ]


NEIGHBOURS = [_neighbours(*shift) for shift in ((-1, 0), (1, 0), (0, -1), (0, 1))]


def brightness(words: Any) -> Any:
    """Brightness, raised by opacity so that a black subject has an outline. Kernels share it."""
    luma = (words & 255) + (words >> 7 & 510) + (words >> 16 & 255)
    return (luma + 512) * (words >> 24 & 255) >> 9


class Picks(NamedTuple):
    frames: Tensor
    """int32 (N,)"""
    x: Tensor
    y: Tensor
    """(N,): x and y of the pixel's centre."""
    words: Tensor
    """int32 (N,): RGBA."""
    colours: Tensor
    """(N, 3), over the backgrounds."""
    importance_weight: Tensor
    """(N,): the pixel's chance under a uniform pick, over its real chance."""


def _drawer(backend: Backend) -> Literal["cpu", "reference"]:
    """A GPU draws the rays of a whole round in a few launches of PyTorch's own ops."""
    return "cpu" if backend == "cpu" else "reference"


def choose_tiles(
    errors: Tensor, count: int, offset: float, backend: Backend
) -> tuple[Tensor, Tensor]:
    """Places (count,) in `errors`, and their importance weights, by systematic sampling.

    `offset` is in [0, 1). A tile's priority is the root of its error. Any run of the places is
    evenly spread.
    """
    check("errors", errors, (None,))
    if not len(errors) or count < 1:
        raise ValueError(f"cannot choose {count} of {len(errors)} tiles")
    stride = round(_GOLDEN * count)  # its multiples visit each of `count` places once
    while math.gcd(stride, count) != 1:
        stride += 1
    return twin(_drawer(backend), "draw").choose(errors, count, offset, stride % count)


def pick_pixels(
    tiles: Tensor,
    origins: Tensor,
    places: Tensor,
    chances: Tensor,
    backgrounds: Tensor,
    backend: Backend,
) -> Picks:
    """A pixel from each of tiles[places], by `chances` in [0, 1).

    `tiles` is RGBA words, and `origins` the frame, x and y of each one's top left pixel.
    """
    check("tiles", tiles, (None, AREA), torch.int32)
    check("origins", origins, (len(tiles), 3), torch.int32)
    check("places", places, (None,), torch.int64)
    check("chances", chances, (len(places),))
    check("backgrounds", backgrounds, (len(places), 3))
    places = places.clamp(0, len(tiles) - 1)
    return twin(_drawer(backend), "draw").pick(tiles, origins, places, chances, backgrounds)


def cast_rays(cameras: CameraStack, frames: Tensor, x: Tensor, y: Tensor, backend: Backend) -> Rays:
    """`cameras.rays`, which is its reference."""
    check("frames", frames, (None,), torch.int32)
    check("x", x, (len(frames),))
    check("y", y, (len(frames),))
    frames = frames.clamp(0, cameras.columns.shape[1] - 1)
    return twin(_drawer(backend), "draw").cast(cameras, frames, x, y)
