"""Compositing: how much each sample adds to its ray.

This is the quadrature of Mildenhall et al., "NeRF" (2020), equation 3.
"""

import torch
from torch import Tensor

from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend


def composite(alphas: Tensor, offsets: Tensor, stop: float, backend: Backend) -> Tensor:
    """Weights (N,) = transmittance × alpha, for rays packed by `offsets` (R + 1,).

    The sample that would take a ray's transmittance below `stop` closes the ray: it counts as
    opaque, so the weights still sum to 1. Differentiable in `alphas` (N,).
    """
    check("alphas", alphas, (None,))
    check("offsets", offsets, (None,), torch.int64)
    if not len(offsets) or offsets[0] or offsets[-1] != len(alphas) or (offsets.diff() < 0).any():
        raise ValueError("offsets must rise from 0 to the number of samples")
    if not 0 < stop < 1:
        raise ValueError(f"stop must be between 0 and 1, not {stop}")
    return twin(backend, "composite").composite(alphas, offsets, stop)


def owners_of(offsets: Tensor) -> Tensor:
    """The ray (N,) of each sample."""
    return torch.repeat_interleave(offsets.diff())
