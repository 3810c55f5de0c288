"""A distance's derivatives by central differences, as in Li et al., "Neuralangelo" (2023).

A trilinear grid's own gradient jumps from cell to cell. Differences reach across the cells, so the
normals are smooth, and a loss on them ties neighbouring cells together.
"""

from typing import NamedTuple

import torch
from torch import Tensor

TAPS = 7
"""A point itself, then one arm ahead along each of three axes, then one arm back."""


class Differences(NamedTuple):
    heights: Tensor
    """(N,): the distance itself, in arms."""
    gradients: Tensor
    """(N, 3), along the stencil's axes."""
    bends: Tensor
    """(N, 3): how much the slope along each axis changes over one arm."""


def stencil_points(centres: Tensor, arms: Tensor) -> Tensor:
    """(N·7, 3), from centres (N, 3) and three arms at right angles: the rows of `arms`."""
    offsets = torch.cat([torch.zeros_like(arms[:1]), arms, -arms])
    return (centres.repeat(1, TAPS) + offsets.flatten()).view(-1, 3)


def differences(distances: Tensor, arm: float) -> Differences:
    """From the distances (N·7,) at `stencil_points`."""
    centre, ahead, back = (distances.view(-1, TAPS) / arm).split([1, 3, 3], dim=1)
    return Differences(centre[:, 0], (ahead - back) / 2, ahead + back - 2 * centre)


def random_axes(device: torch.device) -> Tensor:
    """(3, 3), orthonormal. Fixed axes would not see a saddle that lies between them."""
    return torch.linalg.qr(torch.randn(3, 3)).Q.to(device)
