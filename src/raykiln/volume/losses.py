"""Losses for each ray. The fast path has their derivatives written out."""

import torch
from torch import Tensor


def huber(errors: Tensor, limit: float) -> Tensor:
    """(R,) from colour errors (R, 3): e²/2 up to `limit`, then linear."""
    zeros = torch.zeros_like(errors)
    return torch.nn.functional.huber_loss(errors, zeros, reduction="none", delta=limit).sum(1)


def distortion(weights: Tensor, steps: Tensor, owners: Tensor, offsets: Tensor) -> Tensor:
    """(R,): Σᵢⱼ wᵢwⱼ|kᵢ - kⱼ| + ⅓Σᵢ wᵢ², which is least when a ray's weight is in one place."""
    places = torch.arange(len(weights), device=weights.device) - offsets[owners]
    rows = weights.new_zeros(len(offsets) - 1, int(places.max()) + 1 if len(places) else 0)
    w = rows.index_put((owners, places), weights)
    k = rows.index_put((owners, places), steps.to(weights.dtype))
    return (2 * w * (k * w.cumsum(1) - (w * k).cumsum(1)) + w * w / 3).sum(1)


def scale_gradient(values: Tensor, scale: Tensor) -> Tensor:
    """The same values, whose gradient is multiplied by `scale`."""
    return values.detach() + (values - values.detach()) * scale
