"""SOAP (Vyas et al. 2024) for a small network: Adam, in the eigenbasis of each layer's gradients.

A layer's inputs are strongly correlated, so plain Adam creeps along most directions. The layers
are padded to one shape and stacked, which makes a step a dozen calls whatever the depth.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.ops.adam import AdamStep
from raykiln.ops.mlp import layers

_COVARIANCE_DECAY = 0.98
"""From one step to the next."""
_EPSILON = 1e-12


class _State(NamedTuple):
    """Each is (layers, ...). A gradient G is rotated into row_basisᵀ G column_basis."""

    rotated_mean: Tensor
    rotated_square: Tensor
    row_covariance: Tensor
    column_covariance: Tensor
    row_basis: Tensor
    column_basis: Tensor


class Soap:
    """Its state is one flat tensor, which is stored as Adam's moments are."""

    def __init__(self, widths: tuple[int, ...], device: torch.device) -> None:
        # Tall layers are transposed, so that the stack needs little padding.
        sides = [sorted(pair) for pair in pairwise(widths)]
        rows, columns = map(max, zip(*sides, strict=True))
        shapes = [(rows, columns)] * 2 + [(rows, rows), (columns, columns)] * 2
        self._shapes = [torch.Size((len(sides), *shape)) for shape in shapes]
        stack = torch.arange(self._shapes[0].numel()).view(self._shapes[0])
        places = torch.empty(sum(short * long for short, long in sides), dtype=torch.int64)
        for layer, padded in zip(layers(places, widths), stack, strict=True):
            wide = layer if len(layer) <= layer.shape[1] else layer.T
            wide.copy_(padded[: len(wide), : wide.shape[1]])
        self._places = places.to(device)
        """For each of the flat weights, its index in the stack."""

    def _parts(self, state: Tensor) -> _State:
        parts = state.split([shape.numel() for shape in self._shapes])
        return _State(*map(Tensor.view, parts, self._shapes))

    def new_state(self) -> Tensor:
        """It has no bases, so steps only gather statistics until the first `update_bases`."""
        return torch.zeros(sum(map(torch.Size.numel, self._shapes)), device=self._places.device)

    def step(self, weights: Tensor, gradient: Tensor, state: Tensor, adam: AdamStep) -> None:
        parts = self._parts(state)
        stacked = torch.zeros_like(parts.rotated_mean)
        stacked.view(-1).index_copy_(0, self._places, gradient)
        parts.row_covariance.baddbmm_(stacked, stacked.mT, beta=_COVARIANCE_DECAY)
        parts.column_covariance.baddbmm_(stacked.mT, stacked, beta=_COVARIANCE_DECAY)
        rotated = parts.row_basis.mT @ stacked @ parts.column_basis
        parts.rotated_mean.lerp_(rotated, 1 - adam.beta1)
        parts.rotated_square.lerp_(rotated.square_(), 1 - adam.beta2)
        rotated_update = parts.rotated_mean / parts.rotated_square.sqrt().add_(_EPSILON)
        update = parts.row_basis @ rotated_update @ parts.column_basis.mT
        weights.detach().sub_(update.take(self._places), alpha=adam.rate)

    def update_bases(self, state: Tensor) -> None:
        """Find the eigenvectors of the covariances again. It waits for the device.

        The mean is rotated into the new bases. A mean square stays with its eigenvalue's rank, but
        is raised where it would allow an update larger than the learning rate.
        """
        parts = self._parts(state)
        row_basis = _eigenvectors(parts.row_covariance)
        column_basis = _eigenvectors(parts.column_covariance)
        row_change = row_basis.mT @ parts.row_basis
        column_change = parts.column_basis.mT @ column_basis
        parts.rotated_mean.copy_(row_change @ parts.rotated_mean @ column_change)
        parts.rotated_square.clamp_min_(parts.rotated_mean.square())
        parts.row_basis.copy_(row_basis)
        parts.column_basis.copy_(column_basis)


def _eigenvectors(matrices: Tensor) -> Tensor:
    """On the host, which is the faster for so few. A diverged run is reported by the loop."""
    return torch.linalg.eigh(matrices.cpu().double().nan_to_num_(0, 0, 0))[1].to(matrices)
