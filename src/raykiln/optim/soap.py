"""SOAP (Vyas et al. 2024) for a small network: Adam, in the eigenbasis of each layer's gradients.

A layer's inputs are strongly correlated, so plain Adam creeps along most directions.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

import torch
from torch import Tensor

from raykiln.ops.adam import AdamStep
from raykiln.ops.mlp import layers
from raykiln.ops.soap import SoapState, Stacking, soap_step
from raykiln.runtime.devices import Compute

_solver = ThreadPoolExecutor(1, thread_name_prefix="raykiln-soap")


class Soap:
    """Its state is one flat tensor, which is stored as Adam's moments are."""

    def __init__(self, widths: tuple[int, ...], compute: Compute) -> None:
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
        sources = torch.full(self._shapes[0], -1, dtype=torch.int32)
        sources.view(-1)[places] = torch.arange(len(places), dtype=torch.int32)
        self._stacking = Stacking(places.to(compute.device), sources.to(compute.device))
        self._compute = compute
        self._coming: Future[list[Tensor]] | None = None

    def _parts(self, state: Tensor) -> SoapState:
        parts = state.split([shape.numel() for shape in self._shapes])
        return SoapState(*map(Tensor.view, parts, self._shapes))

    def new_state(self) -> Tensor:
        """It has no bases, so steps only gather statistics until the first `update_bases`."""
        return torch.zeros(sum(map(torch.Size.numel, self._shapes)), device=self._compute.device)

    def step(self, weights: Tensor, gradient: Tensor, state: Tensor, adam: AdamStep) -> None:
        soap_step(
            weights, gradient, self._stacking, self._parts(state), adam, self._compute.backend
        )

    def update_bases(self, state: Tensor) -> None:
        """Find the eigenvectors of the covariances again. It waits for the device.

        The mean is rotated into the new bases. A mean square stays with its eigenvalue's rank, but
        is raised where it would allow an update larger than the learning rate.
        """
        parts = self._parts(state)
        row_basis, column_basis = self._next_bases(parts)
        row_change = row_basis.mT @ parts.row_basis
        column_change = parts.column_basis.mT @ column_basis
        parts.rotated_mean.copy_(row_change @ parts.rotated_mean @ column_change)
        parts.rotated_square.clamp_min_(parts.rotated_mean.square())
        parts.row_basis.copy_(row_basis)
        parts.column_basis.copy_(column_basis)

    def _next_bases(self, parts: SoapState) -> list[Tensor]:
        """They are found on the host, which is the faster for so few matrices.

        A card would idle for milliseconds. So after the first time it takes those of the previous
        call, which were found while it worked.
        """
        covariances = parts.row_covariance.cpu(), parts.column_covariance.cpu()
        if not self._compute.is_gpu:
            return _eigenvectors(*covariances)
        coming = _solver.submit(_eigenvectors, *covariances)
        bases = (self._coming or coming).result()
        self._coming = coming
        return [basis.to(self._compute.device) for basis in bases]


def _eigenvectors(*stacks: Tensor) -> list[Tensor]:
    """A diverged run is reported by the loop, not here."""
    return [torch.linalg.eigh(stack.double().nan_to_num_(0, 0, 0))[1].float() for stack in stacks]
