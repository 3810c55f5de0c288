"""The Model seam: a field and its way of sampling rays, as the training loop sees them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from raykiln.geometry.camera import Camera, Rays
from raykiln.ops.adam import AdamStep, sparse_adam
from raykiln.ops.fused import Batch, Gradients
from raykiln.protocols import Picture, SceneInfo, Traced
from raykiln.runtime.devices import Compute
from raykiln.runtime.faults import Chunks
from raykiln.runtime.memory import table_zeros
from raykiln.volume.field import Field

TABLE = "field.table"
"""The name of a parameter that is trained as a hash table is."""


class Model(nn.Module, ABC):
    """Its `state_dict` is all that rendering needs. Training adds `moments`.

    Training goes in rounds of a few steps. Whatever needs the host, such as a new ray count,
    happens between rounds.
    """

    round_steps = 16
    betas = (0.9, 0.99)
    epsilon = 1e-15
    rays_per_chunk = 4096
    """Rays rendered at once."""

    def __init__(self, field: Field, scene_info: SceneInfo, compute: Compute) -> None:
        super().__init__()
        self.field = field
        self.scene_info = scene_info
        self.compute = compute
        self.moments: dict[str, Tensor] = {}
        self._chunks = Chunks(self.rays_per_chunk, "rays")

    @property
    @abstractmethod
    def step(self) -> float:
        """The distance between samples, in world units."""

    @property
    @abstractmethod
    def rays_per_step(self) -> int: ...

    @abstractmethod
    def learning_rate(self, name: str, step: int, fraction: float) -> float:
        """For the parameter `name` at `step` (from 1), with `fraction` of the budget spent."""

    @abstractmethod
    def occupied(self, points: Tensor) -> Tensor:
        """bool (N,): False for world points (N, 3) where rendering takes no samples."""

    @abstractmethod
    def trace_chunk(self, rays: Rays, spans: Tensor) -> Traced:
        """Render rays between the world distances `spans` (R, 2)."""

    @abstractmethod
    def loss(self, batch: Batch) -> tuple[Tensor, Tensor, int]:
        """The loss, each ray's mean squared error (R,), and the number of samples."""

    def begin_round(self, step: int, fraction: float, random: np.random.Generator) -> None:
        """PyTorch's generator has just been seeded too."""

    def end_round(self, samples_per_step: float) -> None:
        pass

    def warm_up(self, batch: Batch) -> None:
        """Run a step's kernels, so that they are compiled, and change nothing."""
        gradients = self.gradients(batch._replace(weights=batch.weights * 0))
        dense = [torch.zeros_like(gradient) for gradient in gradients.dense]
        # From fresh moments, no gradient means no move.
        kept, self.moments = self.moments, {}
        self.apply_gradients(gradients._replace(dense=dense), 1, 0.0)
        self.moments |= kept

    def learned(self) -> dict[str, nn.Parameter]:
        """The parameters that `Gradients.dense` is for, in order."""
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def gradients(self, batch: Batch) -> Gradients:
        loss, errors, samples = self.loss(batch)
        dense = torch.autograd.grad(loss, list(self.learned().values()), materialize_grads=True)
        return Gradients(list(dense), None, errors.detach(), torch.tensor(samples))

    def apply_gradients(self, gradients: Gradients, step: int, fraction: float) -> None:
        for (name, value), gradient in zip(self.learned().items(), gradients.dense, strict=True):
            self._descend(name, value, gradient.contiguous(), self._adam(name, step, fraction))

    def _descend(self, name: str, value: Tensor, gradient: Tensor, adam: AdamStep) -> None:
        sparse_adam(value, gradient, self._moments(name, value, adam), adam, self.compute.backend)

    def _adam(self, name: str, step: int, fraction: float) -> AdamStep:
        # A table's entry is touched seldom, so its momentum would be that of long ago.
        betas = (0, self.betas[1]) if name == TABLE else self.betas
        return AdamStep.at(step, self.learning_rate(name, step, fraction), betas, self.epsilon)

    def _moments(self, name: str, value: Tensor, adam: AdamStep) -> Tensor:
        if name not in self.moments:
            self.moments[name] = table_zeros((adam.moment_count, *value.shape), value.device)
        return self.moments[name]

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        for name, saved in moments.items():
            self.moments[name] = table_zeros(tuple(saved.shape), self.compute.device).copy_(saved)

    @torch.no_grad()
    def trace(self, rays: Rays, near: Tensor | None = None, far: Tensor | None = None) -> Traced:
        """Render rays, or only their parts between the world distances `near` and `far` (R,)."""
        rays = rays.to(self.compute.device)
        spans = whole_spans(len(rays.origins), self.compute.device)
        for column, limit in enumerate((near, far)):
            if limit is not None:
                spans[:, column] = limit
        parts = self._chunks.map(
            lambda part: self.trace_chunk(rays.select(part), spans[part]), len(spans)
        )
        return Traced(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def render(self, camera: Camera) -> Picture:
        rays = camera.rays(self.compute.device)
        return Picture.from_traced(self.trace(rays), camera, rays.directions)


def whole_spans(count: int, device: torch.device) -> Tensor:
    """Filled where they are: a copy from the host would wait for a GPU's queue to empty."""
    spans = torch.zeros(count, 2, device=device)
    spans[:, 1].fill_(torch.inf)
    return spans
