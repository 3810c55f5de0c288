"""NeuS as a model: it traces rays to the surface, and colours each crossing once.

The colour network runs on a crossing's mean features, and not on each sample, as in Hedman et al.,
"SNeRG" (2021). A crossing is about a pixel deep, so nothing is lost.
"""

import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raykiln.geometry.bounds import cross_box
from raykiln.geometry.camera import Rays
from raykiln.methods.neus.field import Reading, SurfaceField
from raykiln.methods.neus.opacity import Spread, spread_opacity
from raykiln.methods.neus.recipe import Recipe
from raykiln.methods.neus.stencil import Differences, differences, random_axes, stencil_points
from raykiln.methods.neus.table_gradient import table_gradient
from raykiln.ops.adam import scatter_adam
from raykiln.ops.composite import composite
from raykiln.ops.crossings import BAND, find_crossings
from raykiln.ops.fused import Batch, Gradients
from raykiln.protocols import SceneInfo, Surface, Traced
from raykiln.runtime.devices import Compute
from raykiln.volume import losses
from raykiln.volume.model import spans_of
from raykiln.volume.trainable import TABLE, BatchLoss, TrainableModel

HEAD = "field.head"
STOP = 0.01
"""The transmittance at which a ray is closed."""
FAR = 200.0
"""Where an unbounded scene ends, in local units."""

_WARM_UP_STEPS = 30
_DECAY_FRACTION = 0.7
"""The rate is level, then falls in a straight line to nothing over this much of the budget."""
_HEAD_RATE = 0.2
"""Of the table's."""
_RAYS_PER_PROBE = 8
_PROBE_CANDIDATES = 8
_SKIN = 0.012
"""How far from the surface a point counts as occupied, in the unit cube."""


class Shaded(NamedTuple):
    """The crossings of some rays, with all that led to their colours."""

    rays: Tensor
    samples: Reading
    spread: Spread
    features: Tensor
    stencils: Reading
    """Round each crossing, and then round each probe."""
    derivatives: Differences
    weights: Tensor
    colours: Tensor
    t: Tensor

    def sum(self, values: Tensor, ray_count: int) -> Tensor:
        """(R, F): each ray's weighted sum of its crossings' values (C, F)."""
        sums = values.new_zeros(ray_count, values.shape[1])
        return sums.index_add(0, self.rays, self.weights[:, None] * values)


class NeusModel(TrainableModel):
    field: SurfaceField
    rays_per_chunk = 2**14
    _shows_normals = False

    def __init__(self, recipe: Recipe, scene_info: SceneInfo, compute: Compute) -> None:
        super().__init__(SurfaceField(recipe, scene_info.bounds, compute), scene_info, compute)
        self.recipe = recipe
        self._pressure = recipe.pressure
        self.to(compute.device)

    def signed_distance(self, points: Tensor) -> Tensor:
        return self.field.signed_distance(points)

    def showing_normals(self) -> Self:
        shown = copy.copy(self)
        shown._shows_normals = True
        return shown

    @property
    def step_size(self) -> float:
        return self.field.arm * self.field.side

    def occupied(self, points: Tensor) -> Tensor:
        skin = (_SKIN + BAND * float(self.field.width)) * self.field.side
        return self.signed_distance(points).abs() < skin

    def trace_chunk(self, rays: Rays, spans: Tensor) -> Traced:
        jitter = spans.new_full((len(spans),), 0.5)
        axes = torch.eye(3, device=spans.device)
        shaded = self._shade(rays, jitter, spans, axes, probes=axes[:0])
        t = shaded.t * self.scene_info.bounds.radius
        sums = shaded.sum(torch.cat([shaded.colours, torch.ones_like(t), t], 1), len(spans))
        return Traced(sums[:, :3], sums[:, 3], sums[:, 4])

    def _shade(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        axes: Tensor,
        probes: Tensor,
        through_table: bool = False,
    ) -> Shaded:
        """Derivatives are taken along the rows of `axes`, at the crossings and at `probes`."""
        field = self.field
        backend = self.compute.backend
        width = float(field.width)
        local, spans = self._in_local_space(rays, spans)
        crossings = find_crossings(local, jitter, spans, field.grid, width, STOP, backend)
        samples = field.read(crossings.points, through_table)
        spread = spread_opacity(samples.distances, crossings.lengths, width)
        features = spread.blend(samples.features)
        centres, t = spread.middle(torch.column_stack([samples.points, crossings.t])).split(3, 1)

        around = stencil_points(torch.cat([centres, probes]), field.arm * axes)
        stencils = field.read(around, through_table)
        derivatives = differences(stencils.distances, field.arm)
        normals = functional.normalize(derivatives.gradients[: len(centres)] @ axes, eps=1e-3)
        if self._shows_normals:
            colours = (normals + 1) / 2
        else:
            colours = field.shade(features, normals, rays.directions[crossings.rays])

        counts = torch.bincount(crossings.rays, minlength=len(spans))
        weights = composite(spread.alphas, functional.pad(counts.cumsum(0), (1, 0)), STOP, backend)
        return Shaded(
            crossings.rays, samples, spread, features, stencils, derivatives, weights, colours, t
        )

    def _in_local_space(self, rays: Rays, spans: Tensor) -> tuple[Rays, Tensor]:
        """The rays, and the parts of their spans that lie in the scene."""
        bounds = self.scene_info.bounds
        local = Rays(bounds.to_local(rays.origins), rays.directions)
        half = spans.new_tensor([FAR] * 3 if bounds.unbounded else bounds.size / 2 / bounds.radius)
        enter, leave = cross_box(*local, -half, half)
        near, far = (spans / bounds.radius).T
        near = near.maximum(enter).clamp_min(self.recipe.near)
        return local, torch.stack([near, far.minimum(leave)], 1)

    @property
    def rays_per_step(self) -> int:
        return self.recipe.rays

    def networks(self) -> dict[str, tuple[int, ...]]:
        return {HEAD: self.field.head_widths}

    def learned(self) -> dict[str, nn.Parameter]:
        return {HEAD: self.field.head}

    def learning_rate(self, name: str, step: int, fraction: float) -> float:
        peak = self.recipe.rate * (1 if name == TABLE else _HEAD_RATE)
        return peak * min(step / _WARM_UP_STEPS, (1 - fraction) / _DECAY_FRACTION, 1)

    def begin_round(self, step: int, fraction: float, random: np.random.Generator) -> None:
        self.field.refine(fraction)
        self._pressure = self.recipe.pressure_at(step, fraction)
        self.optimiser.update_preconditioners()

    def loss(self, batch: Batch) -> BatchLoss:
        """With autograd all the way to the table. It is the specification of `gradients`."""
        return self._loss(batch, through_table=True)[0]

    def _loss(self, batch: Batch, through_table: bool) -> tuple[BatchLoss, Shaded]:
        """A photo with a mask is put on a random colour for each ray, which only the true opacity
        explains. So the colour's loss is the mask's loss too."""
        recipe = self.recipe
        count = len(batch.weights)
        probes = self._probes(count // _RAYS_PER_PROBE)
        axes = random_axes(probes.device)
        shaded = self._shade(batch.rays, batch.jitter, spans_of(batch), axes, probes, through_table)
        lead = shaded.colours - batch.backgrounds[shaded.rays]
        errors = batch.backgrounds + shaded.sum(lead, count) - batch.targets
        total = losses.huber(errors, recipe.huber) @ batch.weights

        heights, gradients, bends = shaded.derivatives
        eikonal = (gradients.norm(dim=1) - 1).square()
        # An absolute value, unlike a square, lets a surface turn all at once at an edge.
        roughness = recipe.eikonal * eikonal + recipe.curvature * bends.abs().sum(1)
        seen = batch.weights[shaded.rays] * shaded.weights.detach()
        total = total + roughness @ torch.cat([seen, batch.weights.mean().expand(len(probes))])
        # Where a surface is plain, a hollow explains the photos as well as the truth does, and the
        # guide leaves many. So it is pushed gently outwards, until the photos object.
        total = total + self._pressure * (heights[: len(seen)] @ seen)
        return BatchLoss(total, errors.square().mean(1), len(shaded.samples.points)), shaded

    @torch.no_grad()
    def _probes(self, count: int) -> Tensor:
        """Random points near the surface. They keep it regular where no photo sees it, and keep
        the distance true beside it, where rays leap."""
        candidates = torch.rand(_PROBE_CANDIDATES * count, 3, device=self.compute.device)
        nearest = self.field.read(candidates).distances.abs().topk(count, largest=False).indices
        return candidates[nearest]

    def gradients(self, batch: Batch) -> Gradients:
        """The table's gradient is left as samples, since a step touches little of it."""
        loss, shaded = self._loss(batch, through_table=False)
        samples, stencils = shaded.samples, shaded.stencils
        by_head, by_features, *by_distances = torch.autograd.grad(
            loss.total, [self.field.head, shaded.features, samples.distances, stencils.distances]
        )
        sparse = table_gradient(
            torch.cat([samples.points, stencils.points]),
            torch.cat(by_distances),
            self.field.gains,
            by_features,
            shaded.spread,
        )
        return Gradients([by_head], sparse, loss.errors.detach(), torch.tensor(loss.samples))

    def apply_gradients(self, gradients: Gradients, step: int, fraction: float) -> None:
        assert gradients.sparse is not None
        field = self.field
        adam = self.adam_step(TABLE, step, fraction)
        moments = self.optimiser.group.moments_of(TABLE, adam.moment_count)
        super().apply_gradients(gradients, step, fraction)
        scatter_adam(field.table, field.layout, gradients.sparse, moments, adam, field.backend)


# `isinstance` cannot see for itself that a module has `field`, which PyTorch keeps in a dictionary.
Surface.register(NeusModel)
