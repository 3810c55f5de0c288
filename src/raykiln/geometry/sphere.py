"""Directions that cover the sphere."""

import math

import torch
from torch import Tensor


def sphere_directions(count: int) -> Tensor:
    """(count, 3), evenly spread along a Fibonacci spiral."""
    turns = torch.arange(count) * (math.pi * (3 - math.sqrt(5)))
    z = 1 - (2 * torch.arange(count) + 1) / count
    radius = (1 - z * z).sqrt()
    return torch.stack([radius * turns.cos(), radius * turns.sin(), z], dim=1)
