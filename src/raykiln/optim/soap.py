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

_MEMORY = 0.98
"""Of the covariances, from one step to the next."""
_EPSILON = 1e-12


class _State(NamedTuple):
    """Each is (layers, ...). A gradient G (rows, columns) is turned into Aᵀ G B."""

    turned_mean: Tensor
    turned_square: Tensor
    row_covariance: Tensor
    column_covariance: Tensor
    row_basis: Tensor
    column_basis: Tensor


class Soap:
    """Its state is one flat tensor, which is stored as Adam's moments are."""

    def __init__(self, widths: tuple[int, ...], device: torch.device) -> None:
        sides = [sorted(pair) for pair in pairwise(widths)]
        rows, columns = map(max, zip(*sides, strict=True))
        shapes = [(rows, columns)] * 2 + [(rows, rows), (columns, columns)] * 2
        self._shapes = [torch.Size((len(sides), *shape)) for shape in shapes]
        stacked = torch.arange(self._shapes[0].numel()).view(self._shapes[0])
        places = torch.empty(sum(a * b for a, b in sides), dtype=torch.int64)
        for layer, room in zip(layers(places, widths), stacked, strict=True):
            lying = layer if len(layer) <= layer.shape[1] else layer.T
            lying.copy_(room[: len(lying), : lying.shape[1]])
        self._places = places.to(device)

    def _parts(self, state: Tensor) -> _State:
        parts = state.split([shape.numel() for shape in self._shapes])
        return _State(*map(Tensor.view, parts, self._shapes))

    def new_state(self) -> Tensor:
        """It has no bases, so steps only gather statistics until the first `turn`."""
        return torch.zeros(sum(map(torch.Size.numel, self._shapes)), device=self._places.device)

    def step(self, weights: Tensor, gradient: Tensor, state: Tensor, adam: AdamStep) -> None:
        mean, square, by_rows, by_columns, left, right = self._parts(state)
        slope = torch.zeros_like(mean)
        slope.view(-1).index_copy_(0, self._places, gradient)
        by_rows.baddbmm_(slope, slope.mT, beta=_MEMORY)
        by_columns.baddbmm_(slope.mT, slope, beta=_MEMORY)
        turned = left.mT @ slope @ right
        mean.lerp_(turned, 1 - adam.beta1)
        square.lerp_(turned.square_(), 1 - adam.beta2)
        change = left @ (mean / square.sqrt().add_(_EPSILON)) @ right.mT
        weights.detach().sub_(change.take(self._places), alpha=adam.rate)

    def turn(self, state: Tensor) -> None:
        """Find the bases anew. It waits for the device.

        The mean turns with them. A mean square stays with its eigenvalue's rank, but is raised
        where it would allow more than a whole step.
        """
        parts = self._parts(state)
        left, right = (_eigenvectors(covariance) for covariance in parts[2:4])
        into_rows, into_columns = left.mT @ parts.row_basis, parts.column_basis.mT @ right
        parts.turned_mean.copy_(into_rows @ parts.turned_mean @ into_columns)
        parts.turned_square.clamp_min_(parts.turned_mean.square())
        parts.row_basis.copy_(left)
        parts.column_basis.copy_(right)


def _eigenvectors(matrices: Tensor) -> Tensor:
    """On the host, which is the faster for so few. A diverged run is reported by the loop."""
    return torch.linalg.eigh(matrices.cpu().double().nan_to_num_(0, 0, 0))[1].to(matrices)
