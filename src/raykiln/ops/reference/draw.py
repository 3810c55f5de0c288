"""Drawing rays in plain PyTorch."""

import torch
from torch import Tensor

from raykiln.geometry.camera import CameraStack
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

_PICKS_AT_ONCE = 2**17
"""Each takes a few kilobytes on the way."""


def choose(errors: Tensor, count: int, offset: float, stride: int) -> tuple[Tensor, Tensor]:
    priority = errors.sqrt()
    priority += TILE_FLOOR * priority.mean() + LEAST_PRIORITY
    running = priority.cumsum(0, dtype=torch.float64)
    numbers = torch.arange(count, device=errors.device)
    marks = (numbers.double() + offset) * (running[-1] / count)
    places = torch.searchsorted(running[:-1], marks).take(numbers * stride % count)
    return places, priority.mean() / priority.take(places)


def pick(
    tiles: Tensor, origins: Tensor, places: Tensor, chances: Tensor, backgrounds: Tensor
) -> Picks:
    chunks = zip(places.split(_PICKS_AT_ONCE), chances.split(_PICKS_AT_ONCE), strict=True)
    parts = [_pick_within(tiles[some], their_chances) for some, their_chances in chunks]
    numbers, words, importance_weight = (
        torch.cat(column)[:, 0] for column in zip(*parts, strict=True)
    )
    rgba = words.view(torch.uint8).view(-1, 4) / 255
    frames, left, top = origins[places].T.contiguous()
    x, y = left + numbers % SIDE + 0.5, top + numbers // SIDE + 0.5
    return Picks(
        frames, x, y, words, torch.lerp(backgrounds, rgba[:, :3], rgba[:, 3:]), importance_weight
    )


def _pick_within(words: Tensor, chances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    levels = brightness(words).float()
    contrast = torch.stack([(levels - levels[:, side]).abs() for side in NEIGHBOURS]).sum(0)
    weights = contrast + (contrast.sum(1, keepdim=True) * (CONTRAST_FLOOR / AREA)).floor()
    weights += LEAST_WEIGHT
    running = weights.cumsum(1)
    total = running[:, -1:]
    numbers = (running[:, :-1] <= chances[:, None] * total).sum(1, keepdim=True)
    return numbers, words.gather(1, numbers), total / AREA / weights.gather(1, numbers)


cast = CameraStack.rays
