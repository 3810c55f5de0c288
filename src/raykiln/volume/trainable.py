"""A model that learns from batches of rays: its loss, its learning rates and its gradients."""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raykiln.geometry.camera import Rays
from raykiln.ops.adam import AdamStep
from raykiln.ops.fused import Batch, Gradients
from raykiln.optim.groups import ParameterGroup
from raykiln.optim.optimiser import Optimiser
from raykiln.sampling.rig import Rig
from raykiln.volume.model import Model

TABLE = "field.table"
"""The name of a parameter that is trained as a hash table is."""


class BatchLoss(NamedTuple):
    total: Tensor
    errors: Tensor
    """(R,): each ray's mean squared colour error."""
    samples: int
    gains: Tensor | None = None
    """(R, 3) ones that the rays' colours were multiplied by, for their gradient."""


class TrainableModel(Model):
    """A subclass gives the loss, and autograd does the rest. `RayMethod` feeds it rays."""

    steps_per_round = 16
    betas = (0.9, 0.99)
    epsilon = 1e-15
    rig: Rig | None = None
    """While it is being trained with one that is active."""

    @property
    @abstractmethod
    def rays_per_step(self) -> int: ...

    @abstractmethod
    def learning_rate(self, name: str, step: int, fraction: float) -> float:
        """For the parameter `name` at `step` (from 1), with `fraction` of the budget spent."""

    @abstractmethod
    def loss(self, batch: Batch) -> BatchLoss: ...

    def networks(self) -> dict[str, tuple[int, ...]]:
        """The layers' widths of each parameter that is a flat `ops.mlp` network."""
        return {}

    @cached_property
    def optimiser(self) -> Optimiser:
        group = ParameterGroup(dict(self.named_parameters()))
        return Optimiser(group, self.networks(), self.compute)

    def begin_round(self, step: int, fraction: float, random: np.random.Generator) -> None:
        """`random`, and PyTorch's generator, give the same numbers on every rank."""

    def end_round(self, samples_per_step: float) -> None:
        pass

    def warm_up(self, batch: Batch) -> None:
        """Run a step's kernels, so that they are compiled, and change nothing."""
        gradients = self.gradients(batch._replace(weights=batch.weights * 0))
        dense = [torch.zeros_like(gradient) for gradient in gradients.dense]
        # From fresh moments, no gradient means no move.
        group = self.optimiser.group
        kept = group.moments
        group.moments = {}
        self.apply_gradients(gradients._replace(dense=dense), 1, 0.0)
        group.moments |= kept

    def learned(self) -> dict[str, nn.Parameter]:
        """The parameters that `Gradients.dense` is for, in order."""
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def gradients(self, batch: Batch) -> Gradients:
        rays = Rays(*(part.detach().requires_grad_() for part in batch.rays))
        moves_cameras = self.rig and self.rig.moves_cameras
        loss = self.loss(batch._replace(rays=rays) if moves_cameras else batch)
        parameters = list(self.learned().values())
        of_rays = [] if loss.gains is None else [*rays, loss.gains]
        found = torch.autograd.grad(loss.total, parameters + of_rays, materialize_grads=True)
        return Gradients(
            dense=list(found[: len(parameters)]),
            sparse=None,
            errors=loss.errors.detach(),
            samples=torch.tensor(loss.samples),
            by_ray=torch.cat(found[len(parameters) :], dim=1) if of_rays else None,
        )

    def apply_gradients(self, gradients: Gradients, step: int, fraction: float) -> None:
        for name, gradient in zip(self.learned(), gradients.dense, strict=True):
            self.optimiser.step(name, gradient.contiguous(), self.adam_step(name, step, fraction))

    def adam_step(self, name: str, step: int, fraction: float) -> AdamStep:
        # A table's entry is touched seldom, so its momentum would be that of long ago.
        betas = (0, self.betas[1]) if name == TABLE else self.betas
        return AdamStep.at(step, self.learning_rate(name, step, fraction), betas, self.epsilon)
