"""NeRF-SH: Yu et al., "PlenOctrees for Real-time Rendering of Neural Radiance Fields" (2021).

As in NeRF's hierarchical sampling, a coarse network says where the fine one should look.
"""

import dataclasses
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import cross_box
from raykiln.geometry.camera import Rays
from raykiln.methods.nerf.field import BOX_RADIUS, NerfSgField, NerfShField, NerfViewField
from raykiln.methods.nerf.settings import NerfSettings
from raykiln.ops.fused import Batch
from raykiln.protocols import SceneInfo, Traced
from raykiln.runtime.devices import Compute
from raykiln.volume.field import Field
from raykiln.volume.model import whole_spans
from raykiln.volume.trainable import BatchLoss, TrainableModel

_DEFAULT_SH_DEGREE = 3
_DEFAULT_RATE = 5e-4


def sample_histogram(edges: Tensor, weights: Tensor, quantiles: Tensor) -> Tensor:
    """The distances (R, S) at `quantiles` (R, S) of a histogram: `weights` between `edges`."""
    cdf = pad((weights + 1e-5).cumsum(1), (1, 0))
    cdf = cdf / cdf[:, -1:]
    bins = (torch.searchsorted(cdf, quantiles, right=True) - 1).clamp(0, weights.shape[1] - 1)
    within = (quantiles - cdf.gather(1, bins)) / cdf.diff().gather(1, bins).clamp_min(1e-12)
    return edges.gather(1, bins) + within.clamp(0, 1) * edges.diff().gather(1, bins)


class NerfModel(TrainableModel):
    steps_per_round = 4
    betas = (0.9, 0.999)
    epsilon = 1e-8
    rays_per_chunk = 512

    def __init__(self, settings: NerfSettings, scene_info: SceneInfo, compute: Compute) -> None:
        if scene_info.bounds.unbounded:
            raise RaykilnError(
                "--model nerf-sh needs a subject on a transparent or plain background, and these "
                "photos show its surroundings. Use --model ngp or ngp-sh."
            )
        degree = _DEFAULT_SH_DEGREE if settings.sh_degree is None else settings.sh_degree
        rate = settings.learning_rate or _DEFAULT_RATE

        def new_field() -> Field:
            bounds = scene_info.bounds
            if lobes := settings.sg_lobes:
                return NerfSgField(bounds, settings.nerf_width, settings.nerf_depth, lobes)
            if settings.nerf_head == "sh":
                return NerfShField(bounds, settings.nerf_width, settings.nerf_depth, degree)
            return NerfViewField(bounds, settings.nerf_width, settings.nerf_depth)

        super().__init__(new_field(), scene_info, compute)
        self.coarse = new_field()
        stored_degree = None if settings.sg_lobes else degree
        self.settings = dataclasses.replace(settings, sh_degree=stored_degree, learning_rate=rate)
        """With the defaults filled in, since a run stores them."""
        self._rate = rate
        self.to(compute.device)
        self._box = (
            torch.tensor([scene_info.bounds.low, scene_info.bounds.high]).float().to(compute.device)
        )

    @property
    def step_size(self) -> float:
        samples = self.settings.nerf_coarse_samples + self.settings.nerf_fine_samples
        return 2 * self.scene_info.bounds.radius / samples

    @property
    def rays_per_step(self) -> int:
        return self.settings.nerf_rays

    def learning_rate(self, name: str, step: int, fraction: float) -> float:
        steps = self.settings.nerf_warm_up_steps
        start = self.settings.nerf_warm_up_start
        ramp = math.sin(math.pi / 2 * min(step / steps, 1)) if steps else 1
        return self._rate * self.settings.nerf_final_rate**fraction * (start + (1 - start) * ramp)

    def occupied(self, points: Tensor) -> Tensor:
        return ((points >= self._box[0]) & (points <= self._box[1])).all(-1)

    def trace_chunk(self, rays: Rays, spans: Tensor) -> Traced:
        return self._trace_twice(rays, spans, at_random=False)[1]

    def loss(self, batch: Batch) -> BatchLoss:
        settings = self.settings
        count = len(batch.targets)
        spans = whole_spans(count, self.compute.device)
        coarse, fine = (
            (colour + (1 - opacity[:, None]) * batch.backgrounds - batch.targets).square().mean(1)
            for colour, opacity, _ in self._trace_twice(batch.rays, spans, at_random=True)
        )
        loss = ((coarse + fine) * batch.weights).sum()
        if settings.nerf_sparsity:
            loss = loss + settings.nerf_sparsity * self._sparsity_loss()
        samples_per_ray = 2 * settings.nerf_coarse_samples + settings.nerf_fine_samples
        return BatchLoss(loss, fine, count * samples_per_ray)

    def _sparsity_loss(self) -> Tensor:
        """The mean opacity of short stretches at random places in the box."""
        places = torch.rand(self.settings.nerf_sparsity_points, 3, device=self.compute.device)
        density, _ = self.field.density(torch.lerp(self._box[0], self._box[1], places))
        length = self.settings.nerf_sparsity_length * self.scene_info.bounds.radius / BOX_RADIUS
        return 1 - torch.exp(-length * density).mean()

    def _trace_twice(self, rays: Rays, spans: Tensor, at_random: bool) -> tuple[Traced, Traced]:
        def strata(count: int) -> Tensor:
            offsets = spans.new_full((len(spans), count), 0.5)
            offsets = offsets.uniform_() if at_random else offsets
            return (torch.arange(count, device=spans.device) + offsets) / count

        enter, leave = cross_box(*rays, *self._box)
        near = torch.maximum(enter, spans[:, 0])[:, None]
        far = torch.minimum(leave, spans[:, 1])[:, None]
        hits = far > near
        near = torch.where(hits, near, 0)
        far = torch.where(hits, far, 0)
        t = torch.lerp(near, far, strata(self.settings.nerf_coarse_samples))
        coarse, edges, weights = _composite(self.coarse, rays, t, near, far)
        more = sample_histogram(edges, weights.detach(), strata(self.settings.nerf_fine_samples))
        t = torch.cat([t, more], dim=1).sort().values
        return coarse, _composite(self.field, rays, t, near, far)[0]


def _composite(
    field: Field, rays: Rays, t: Tensor, near: Tensor, far: Tensor
) -> tuple[Traced, Tensor, Tensor]:
    """What the samples `t` (R, S) gather, the edges of their stretches, and their weights."""
    directions = rays.directions[:, None].expand(*t.shape, 3)
    points = rays.origins[:, None] + directions * t[..., None]
    density, features = field.density(points.flatten(0, 1))
    colours = field.colour(features, directions.flatten(0, 1), None).view(*t.shape, 3)
    edges = torch.cat([near, (t[:, :-1] + t[:, 1:]) / 2, far], dim=1)
    optical_depths = density.view_as(t) * edges.diff()
    transmittance = torch.exp(optical_depths - optical_depths.cumsum(1))
    weights = transmittance * -torch.expm1(-optical_depths)
    traced = Traced((weights[..., None] * colours).sum(1), weights.sum(1), (weights * t).sum(1))
    return traced, edges, weights
