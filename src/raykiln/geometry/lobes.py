"""Spherical Gaussians, each a row of its sharpness λ and its unit axis μ."""

import torch
from torch import Tensor


def lobe_basis(lobes: Tensor, directions: Tensor) -> Tensor:
    """(N, count): exp(λ (μ · d - 1)) for lobes (count, 4) at unit directions (N, 3)."""
    return torch.exp(lobes[:, 0] * (directions @ lobes[:, 1:].T - 1))
