"""The `Method` that all ray-marched models share: it draws rays, and steps the model on them."""

import math
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raykiln.ops.fused import Batch, Gradients
from raykiln.optim.groups import copied
from raykiln.protocols import MethodState, Round, RoundResult
from raykiln.runs.checkpoint import with_prefix, without_prefix
from raykiln.runtime.devices import seed_pytorch
from raykiln.runtime.faults import Uploader, shrinking
from raykiln.runtime.ranks import Ranks
from raykiln.runtime.threads import run_beside
from raykiln.sampling.ray_rig import step_rig, without_gains
from raykiln.sampling.rays import Draw, RaySampler
from raykiln.sampling.sightlines import Sightlines
from raykiln.volume.exchange import sum_gradients
from raykiln.volume.model import spans_of
from raykiln.volume.trainable import TrainableModel

M = TypeVar("M", bound=TrainableModel)

_WARM_UP_RAYS = 64
_SAMPLE_HEADROOM = 1.5
_PREVIEW_ROUNDS = 8
"""A preview has no more rays than this many rounds, so that a slow model gets a small one."""
_SIGHTLINE_FRACTION = 0.3
"""Sightlines for each ray of a photo, at first."""
_SIGHTLINE_STEPS = 300
"""They thin out after about this many steps, once the surfaces are in place."""


def state_of(model: TrainableModel, design: dict[str, Any]) -> MethodState:
    tensors = {
        **with_prefix("model.", model.state_dict()),
        **with_prefix("moments.", model.optimiser.group.moments),
    }
    if model.rig:
        tensors |= model.rig.tensors()
    return MethodState(model.scene_info, design, tensors)


def with_weights(model: M, state: MethodState) -> M:
    model.load_state_dict(without_prefix("model.", state.tensors))
    return model


def _joined(photos: Batch, sightlines: Batch, steps: int) -> Batch:
    """Each step's rays from the photos, and then its sightlines."""

    def join(*both: Tensor) -> Tensor:
        return torch.cat([part.unflatten(0, (steps, -1)) for part in both], dim=1).flatten(0, 1)

    return photos._replace(spans=spans_of(photos)).map(join, sightlines)


class RayMethod:
    def __init__(
        self,
        model: TrainableModel,
        sampler: RaySampler,
        state: MethodState,
        ranks: Ranks,
        sightlines: Sightlines | None = None,
    ) -> None:
        """`model` already has the weights of `state`."""
        self.model = model
        self.sampler = sampler
        self.steps_per_round = model.steps_per_round
        self._design = state.design
        self._ranks = ranks
        self._sightlines = sightlines
        self._upload = Uploader(model.compute.device)
        self._most_rays = sys.maxsize
        """In this rank's part of a step. It falls when memory runs out."""
        self._draw: Draw
        self._photos: Batch
        self._photo_rays = 0
        """In each step of the round. Any sightlines come after them."""
        self._by_ray: list[Tensor] = []
        self._fraction = 0.0
        self._errors: list[Tensor] = []
        self._sample_counts: list[Tensor] = []
        self._rays_traced = 0
        self._sample_limit: int | None = None
        """The most that a rank's GPU sends in a step, once a round has shown what to expect."""
        moments = without_prefix("moments.", state.tensors)
        model.optimiser.group.moments = copied(moments, model.compute.device)
        if "tile_errors" in state.tensors:
            sampler.errors.copy_(state.tensors["tile_errors"])
        self._follow_rig()

    def _follow_rig(self) -> None:
        model = self.model
        if model.rig and model.rig.moves_cameras:
            model.scene_info = model.rig.with_cameras(model.scene_info)
            self.sampler.aim(model.rig.cameras)

    @property
    def preview_pixels(self) -> int:
        return self.model.rays_per_step * self.steps_per_round * _PREVIEW_ROUNDS

    def figures(self) -> Mapping[str, float]:
        rig = self.model.rig
        return {"rays_per_step": self.model.rays_per_step, **(rig.figures() if rig else {})}

    def state(self) -> MethodState:
        state = state_of(self.model, self._design)
        state.tensors["tile_errors"] = self.sampler.pooled_errors()
        return state

    def warm_up(self, round_number: int) -> None:
        draw = self.sampler.draw(round_number, 1, _WARM_UP_RAYS, np.random.default_rng(0))
        self.model.warm_up(draw.batch.to(self.model.compute.device))

    def begin_round(self, this: Round) -> Iterator[Batch]:
        rays = min(math.ceil(self.model.rays_per_step / self._ranks.count), self._most_rays)
        self._draw = self._draw_rays(this, rays)
        self._errors = []
        self._sample_counts = []
        self._rays_traced = 0
        self._by_ray = []
        self._fraction = this.fraction
        self._photos = self._draw.batch.map(self._upload)
        if self.model.rig and self.model.rig.learns_gains:
            self._photos = without_gains(self._photos, self.model.rig)
        self._photo_rays = rays
        batch = self._photos
        if self._sightlines:
            fraction = _SIGHTLINE_FRACTION / (1 + this.first_step / _SIGHTLINE_STEPS)
            count = math.ceil(fraction * rays) * this.steps
            lines = self._sightlines.draw(count, 1 / (rays * self._ranks.count), this.own_random)
            batch = _joined(batch, lines.map(self._upload), this.steps)
        batch = batch._replace(spans=spans_of(batch))
        each = len(batch.weights) // this.steps
        return (batch.select(slice(n * each, (n + 1) * each)) for n in range(this.steps))

    def _draw_rays(self, this: Round, rays: int) -> Draw:
        """The host draws on one thread while the model begins its round on another."""
        device = self.model.compute.device
        shared_seed = int(this.shared_random.integers(2**62))
        own_seed = int(this.own_random.integers(2**62))

        def begin() -> None:
            seed_pytorch(shared_seed, device)
            self.model.begin_round(this.first_step, this.fraction, this.shared_random)
            seed_pytorch(own_seed, device)

        draw = partial(self.sampler.draw, this.number, this.steps, rays, this.own_random)
        if self.sampler.is_on_host:
            return run_beside(draw, begin)
        begin()
        return draw()

    def gradients(self, batch: Batch) -> Gradients:
        """If memory runs out, the first rays stand for them all: they are evenly spread."""
        count = self._photo_rays

        def of_first(rays: int) -> Gradients:
            if rays == count:
                return self.model.gradients(batch)
            part = batch.select(slice(rays))
            return self.model.gradients(part._replace(weights=part.weights * (count / rays)))

        gradients, rays = shrinking(of_first, min(count, self._most_rays), "rays in a step")
        errors = gradients.errors[:rays]
        if rays < count:
            self._most_rays = rays
            errors = torch.cat([errors, errors.mean().expand(count - rays)])
        self._errors.append(errors)
        if gradients.by_ray is not None:
            self._by_ray.append(pad(gradients.by_ray[:rays], (0, 0, 0, count - rays)))
        self._sample_counts.append(gradients.samples)
        self._rays_traced += rays
        return gradients

    def exchange(self, gradients: Gradients) -> Gradients:
        return sum_gradients(gradients, self._ranks, self._sample_limit)

    def apply_gradients(self, gradients: Gradients, step: int, fraction: float) -> None:
        self.model.apply_gradients(gradients, step, fraction)

    def end_round(self) -> RoundResult:
        own_error = self.sampler.record(self._draw, torch.cat(self._errors))
        own_samples = int(torch.stack(self._sample_counts).sum())
        if self._ranks.count > 1:
            self._ranks.realign(self.model.state_dict(), self.model.optimiser.group.moments)
        if rig := self.model.rig:
            by_ray = torch.cat(self._by_ray)
            step_rig(rig, self._photos, by_ray, self.steps_per_round, self._fraction, self._ranks)
            self._follow_rig()
        by_rank = self._ranks.gather_numbers(own_samples, self._rays_traced, own_error)
        samples, rays, error = map(sum, by_rank)
        self.model.end_round(samples * self.model.rays_per_step / rays)
        if self.model.compute.is_gpu and self._ranks.count > 1:
            expected = samples / rays * self.model.rays_per_step / self._ranks.count
            self._sample_limit = math.ceil(_SAMPLE_HEADROOM * expected)
        return RoundResult(int(samples), error)
