"""Any field, marched through an occupancy grid and trained by autograd."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.bounds import contract, cross_box
from raykiln.geometry.camera import Camera, Rays
from raykiln.ops.composite import composite, owners_of
from raykiln.ops.fused import Batch, Cutoffs
from raykiln.ops.march import MarchGrid, Samples, march
from raykiln.protocols import SceneInfo, Traced
from raykiln.runtime.devices import Compute
from raykiln.sampling.scales import footprint
from raykiln.volume import losses
from raykiln.volume.field import Field
from raykiln.volume.model import spans_of
from raykiln.volume.occupancy import Occupancy
from raykiln.volume.recipe import Recipe
from raykiln.volume.trainable import TABLE, BatchLoss, TrainableModel

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.7
"""The rate is level, then falls in a straight line to nothing over this share of the budget."""
_DISTORTION_RAMP = 0.3
_PLAIN_SHARE = 0.1
"""Of the table's rate, for parameters that are neither a table nor a hash grid's network."""
_FEWEST_RAYS = 64


class MarchPlan(NamedTuple):
    """Where rays take samples, and which of them count."""

    march_grid: MarchGrid
    cutoffs: Cutoffs


class Shaded(NamedTuple):
    samples: Samples
    owners: Tensor
    t: Tensor
    weights: Tensor
    colours: Tensor

    def sum(self, values: Tensor) -> Tensor:
        """(R, C): each ray's weighted sum of the samples' values (N, C)."""
        sums = values.new_zeros(len(self.samples.offsets) - 1, values.shape[1])
        return sums.index_add(0, self.owners, self.weights[:, None] * values)


class _AntialiasedField(Protocol):
    """What a field must be if its recipe has a `widest_footprint`."""

    def density(self, points: Tensor, widths: Tensor) -> tuple[Tensor, Tensor]: ...


def _fixed(rays: Rays) -> Rays:
    return Rays(rays.origins.detach(), rays.directions.detach())


class MarchedModel(TrainableModel):
    ray_count: Tensor
    centre: Tensor
    """Of the bounds. Kept on the device, so that no step has to copy it there."""

    def __init__(
        self, field: Field, recipe: Recipe, cells: Tensor, scene_info: SceneInfo, compute: Compute
    ) -> None:
        super().__init__(field, scene_info, compute)
        self.recipe = recipe
        self.steps_per_round = recipe.learning.steps_per_round
        self.distortion = recipe.learning.distortion
        self.occupancy = Occupancy(recipe.marching, scene_info.bounds, cells)
        first_rays = max(recipe.learning.batch // 128, _FEWEST_RAYS)
        self.register_buffer("ray_count", torch.tensor(first_rays))
        self.radius = scene_info.bounds.radius
        self.register_buffer(
            "centre", torch.tensor(scene_info.bounds.centre).float(), persistent=False
        )
        self.to(compute.device)
        self._read_occupancy()
        self.register_load_state_dict_post_hook(lambda model, _: model._read_occupancy())

    def _read_occupancy(self) -> None:
        self.training_plan = self._plan(float(self.occupancy.step))
        self.render_plan = self._plan(
            float(self.occupancy.step) * self.recipe.marching.render_share
        )

    def _plan(self, step: float) -> MarchPlan:
        faintest = self.recipe.marching.cull * float(self.occupancy.threshold) * step
        return MarchPlan(
            self.occupancy.march_grid(step), Cutoffs(faintest, self.recipe.learning.stop)
        )

    @property
    def step_size(self) -> float:
        return float(self.occupancy.step) * self.radius

    @property
    def rays_per_step(self) -> int:
        return int(self.ray_count)

    def networks(self) -> dict[str, tuple[int, ...]]:
        networks: dict = getattr(self.field, "networks", dict)()
        return {f"field.{name}": widths for name, widths in networks.items()}

    def learning_rate(self, name: str, step: int, fraction: float) -> float:
        learning = self.recipe.learning
        peak = (
            learning.network_rate if name in self.optimiser.soaps else learning.rate * _PLAIN_SHARE
        )
        peak = learning.rate if name == TABLE else peak
        return peak * min(step / _WARM_UP_STEPS, (1 - fraction) / _DECAY_SHARE, 1)

    def begin_round(self, step: int, fraction: float, random: np.random.Generator) -> None:
        learning = self.recipe.learning
        self.occupancy.refine(fraction)
        # Brought in slowly: it would harden the first fog wherever that happened to be.
        self.distortion = learning.distortion * min(fraction / _DISTORTION_RAMP, 1)
        if step >= self.steps_per_round:
            eagerness = 1 + 4 / (1 + (step / 300) ** 2)  # most cells empty early on
            count = self.recipe.marching.refresh * eagerness * learning.batch * self.steps_per_round
            self.occupancy.refresh(self.field, math.ceil(count), step, random)
        self._read_occupancy()
        self.optimiser.update_preconditioners()

    def end_round(self, samples_per_step: float) -> None:
        batch = self.recipe.learning.batch
        rays = self.rays_per_step
        wanted = rays * min(batch / max(samples_per_step, 1), 2)
        self.ray_count.fill_(max(round(min(wanted, batch)), _FEWEST_RAYS))

    def warm_up(self, batch: Batch) -> None:
        super().warm_up(batch)
        with torch.no_grad():
            self.field.density(batch.rays.origins)

    def occupied(self, points: Tensor) -> Tensor:
        local = self.scene_info.bounds.to_local(points)
        march_grid = self.training_plan.march_grid
        inside = ((local >= march_grid.box[0]) & (local <= march_grid.box[1])).all(-1)
        return inside & march_grid.contains(contract(local, march_grid.shell))

    def _local(self, rays: Rays) -> Rays:
        return Rays((rays.origins - self.centre).div_(self.radius), rays.directions)

    def _tracer_for(self, camera: Camera) -> Callable[[Rays, Tensor], Traced]:
        if not self.recipe.field.widest_footprint:
            return self.trace_chunk
        return partial(self.trace_chunk, footprint=footprint(camera))

    def trace_chunk(self, rays: Rays, spans: Tensor, footprint: float = 0.0) -> Traced:
        jitter = spans.new_full((len(spans),), 0.5)
        footprints = torch.full_like(jitter, footprint)
        shaded = self._shade(rays, jitter, spans, None, self.render_plan, footprints)
        t = shaded.t[:, None] * self.radius
        sums = shaded.sum(torch.cat([shaded.colours, torch.ones_like(t), t], dim=1))
        return Traced(sums[:, :3], sums[:, 3], sums[:, 4])

    def loss(self, batch: Batch) -> BatchLoss:
        learning = self.recipe.learning
        spans = spans_of(batch)
        shaded = self._shade(
            batch.rays, batch.jitter, spans, batch.frames, self.training_plan, batch.footprints
        )
        # Summing each sample's lead over the background also accounts for the light left over.
        seen = batch.backgrounds + shaded.sum(shaded.colours - batch.backgrounds[shaded.owners])
        errors = seen - batch.targets
        gains = None
        if self.rig:
            gains = torch.ones_like(seen, requires_grad=True)
            errors = errors + (gains - 1) * shaded.sum(shaded.colours.detach()).detach()
        loss = losses.huber(errors, learning.huber)
        if self.distortion:
            offsets, steps = shaded.samples
            spread = losses.distortion(shaded.weights, steps, shaded.owners, offsets)
            loss = loss + self.distortion / self.training_plan.march_grid.steps * spread
        total = (loss * batch.weights).sum()
        return BatchLoss(total, errors.square().mean(1), len(shaded.t), gains)

    def _shade(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        frames: Tensor | None,
        plan: MarchPlan,
        footprints: Tensor | None = None,
    ) -> Shaded:
        """Density is found twice: without a graph for all samples, then for the visible ones."""
        backend = self.compute.backend
        stop = plan.cutoffs.transmittance
        local_spans = spans / self.radius
        samples = march(self._local(_fixed(rays)), jitter, local_spans, plan.march_grid, backend)
        with torch.no_grad():
            alphas, *_ = self._alphas(rays, jitter, footprints, samples, plan)
            alphas = torch.where(alphas < plan.cutoffs.alpha, 0, alphas)
            visible = (composite(alphas, samples.offsets, stop, backend) != 0).nonzero()[:, 0]
        samples = Samples(torch.searchsorted(visible, samples.offsets), samples.steps[visible])
        alphas, features, owners, t = self._alphas(rays, jitter, footprints, samples, plan)
        frame = None if frames is None else frames[owners]
        colours = self.field.colour(features, rays.directions.detach()[owners], frame)
        if self.recipe.learning.near_fade and torch.is_grad_enabled():
            fade = (t / self.recipe.learning.near_fade).square().clamp_max(1)
            alphas = losses.scale_gradient(alphas, fade)
            colours = losses.scale_gradient(colours, fade[:, None])
        return Shaded(
            samples, owners, t, composite(alphas, samples.offsets, stop, backend), colours
        )

    def _alphas(
        self,
        rays: Rays,
        jitter: Tensor,
        footprints: Tensor | None,
        samples: Samples,
        plan: MarchPlan,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each sample: its alpha, the field's features, its ray and its local distance."""
        edges = plan.march_grid.edges
        radius = self.radius
        owners = owners_of(samples.offsets)
        enter, _ = cross_box(*self._local(_fixed(rays)), *plan.march_grid.box)
        lengths = edges.diff()[samples.steps]
        t = enter[owners] + edges[samples.steps] + jitter[owners] * lengths
        points = rays.origins[owners] + rays.directions[owners] * (t * radius)[:, None]
        if footprints is None or not self.recipe.field.widest_footprint:
            density, features = self.field.density(points)
        else:
            widths = footprints[owners] * t * radius
            density, features = cast(_AntialiasedField, self.field).density(points, widths)
        return -torch.expm1(-density * lengths * radius), features, owners, t
