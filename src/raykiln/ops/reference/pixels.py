import torch
from torch import Tensor

from raykiln.ops.pixels import AREA, FLOOR_SHARE, LEAST_CHANCE, SIDES, Picks, shade


def pick(tiles: Tensor, places: Tensor, chances: Tensor) -> Picks:
    words = tiles[places]
    shades = shade(words).float()
    contrast = torch.stack([(shades - shades[:, side]).abs() for side in SIDES]).sum(0)
    weights = contrast + (contrast.sum(1, keepdim=True) * (FLOOR_SHARE / AREA)).floor()
    running = (weights := weights + LEAST_CHANCE).cumsum(1)
    total = running[:, -1:]
    numbers = (running[:, :-1] <= chances[:, None] * total).sum(1, keepdim=True)
    rarity = total / AREA / weights.gather(1, numbers)
    return Picks(numbers[:, 0].int(), words.gather(1, numbers)[:, 0], rarity[:, 0])
