"""A step of SOAP (Vyas et al. 2024): Adam, in the eigenbasis of each layer's gradients.

A network's layers are padded to one shape and stacked, so a step's cost in calls is that of one.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.ops.adam import AdamStep
from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend

COVARIANCE_DECAY = 0.98
"""From one step to the next."""
EPSILON = 1e-12
KERNEL_SIDE = 64
"""The Triton kernel keeps a whole layer in registers, so it takes none that is wider than this."""


class SoapState(NamedTuple):
    """Each is (layers, ...). A gradient G is rotated into row_basisᵀ G column_basis."""

    rotated_mean: Tensor
    rotated_square: Tensor
    row_covariance: Tensor
    column_covariance: Tensor
    row_basis: Tensor
    column_basis: Tensor


class Stacking(NamedTuple):
    """Where the flat weights lie in the stack."""

    places: Tensor
    """int64 (weights,): each one's index in the stack."""
    sources: Tensor
    """int32, in the stack's shape: the weight at each place, or −1 for padding."""


def soap_step(
    weights: Tensor,
    gradient: Tensor,
    stacking: Stacking,
    state: SoapState,
    adam: AdamStep,
    backend: Backend,
) -> None:
    """Update the flat `weights`, and all of the state but its bases, in place."""
    check("weights", weights, (len(stacking.places),))
    check("gradient", gradient, (len(weights),))
    check("sources", stacking.sources, tuple(state.rotated_mean.shape), torch.int32)
    has_kernel = backend == "cuda" and max(stacking.sources.shape[1:]) <= KERNEL_SIDE
    step = twin("cuda" if has_kernel else "reference", "soap").step
    step(weights.detach(), gradient, stacking, state, adam)
