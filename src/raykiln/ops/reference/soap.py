"""SOAP's step in plain PyTorch, which is also the fastest way on a CPU."""

import torch
from torch import Tensor

from raykiln.ops.adam import AdamStep
from raykiln.ops.soap import COVARIANCE_DECAY, EPSILON, SoapState, Stacking


def step(
    weights: Tensor, gradient: Tensor, stacking: Stacking, state: SoapState, adam: AdamStep
) -> None:
    stacked = torch.zeros_like(state.rotated_mean)
    stacked.view(-1).index_copy_(0, stacking.places, gradient)
    state.row_covariance.baddbmm_(stacked, stacked.mT, beta=COVARIANCE_DECAY)
    state.column_covariance.baddbmm_(stacked.mT, stacked, beta=COVARIANCE_DECAY)
    rotated = state.row_basis.mT @ stacked @ state.column_basis
    state.rotated_mean.lerp_(rotated, 1 - adam.beta1)
    state.rotated_square.lerp_(rotated.square_(), 1 - adam.beta2)
    rotated_update = state.rotated_mean / state.rotated_square.sqrt().add_(EPSILON)
    update = state.row_basis @ rotated_update @ state.column_basis.mT
    weights.sub_(update.view(-1).index_select(0, stacking.places), alpha=adam.rate)
