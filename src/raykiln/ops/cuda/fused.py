"""The fast path on a GPU: march, trace, backpropagate. The host never waits for the device.

Every size follows from the number of rays and the capacity; the count of samples stays on the
device. Buffers come from PyTorch's caching allocator, so a model that only renders has none.
"""

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.adam import SampleGradients
from raykiln.ops.cuda.colour import sh_basis
from raykiln.ops.cuda.fused_backward import Results, backpropagate
from raykiln.ops.cuda.fused_field import NOTES, TOTALS, Design, Networks, Record
from raykiln.ops.cuda.fused_forward import trace_rays
from raykiln.ops.cuda.hashgrid import level_rows
from raykiln.ops.cuda.launch import launch, tile
from raykiln.ops.cuda.march import candidates
from raykiln.ops.cuda.mlp import ROWS
from raykiln.ops.fused import Batch, Cutoffs, FusedField, Gradients, Loss
from raykiln.ops.hashgrid import FEATURES
from raykiln.ops.march import MarchGrid

_RAYS = 4
"""For each program: one for each warp. More would wait longer for the slowest among them."""


class FastPath:
    def __init__(self, field: FusedField, capacity: int) -> None:
        self._field, self._capacity, self._design = field, capacity, Design.of(field)

    def _networks(self, directions: Tensor, frames: Tensor | None) -> Networks:
        field = self._field
        views = sh_basis(directions, field.terms)
        if self._design.code:
            codes = field.codes.detach()
            own = codes.mean(0).expand(len(views), -1) if frames is None else codes[frames]
            views = torch.cat([views, own], dim=1)
        return Networks(field.trunk.detach().half(), field.head.detach().half(), views)

    def _trace(
        self,
        marching: tuple[Rays, Tensor, Tensor, MarchGrid],
        networks: Networks,
        cutoffs: Cutoffs,
        record: Record | None,
    ) -> Tensor:
        field, (_, jitter, _, march_grid) = self._field, marching
        totals = jitter.new_empty(len(jitter), TOTALS.value)
        shared = (
            *(march_grid.edges, march_grid.steps, float(march_grid.shell)),
            *(field.table.detach(), level_rows(field.layout, jitter), networks),
            *(float(field.density_scale), Cutoffs(*map(float, cutoffs))),
            *(record, len(record.rays) if record else 0, self._design),
        )
        for first, found in candidates(*marching):
            count = len(found.counts)
            launch(trace_rays, count, tile(_RAYS), totals, found, first, count, *shared)
        return totals

    def render(
        self, rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid, cutoffs: Cutoffs
    ) -> Tensor:
        networks = self._networks(rays.directions, None)
        return self._trace((rays, jitter, spans, march_grid), networks, cutoffs, None)[:, :5]

    def gradients(
        self,
        batch: Batch,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        loss: Loss,
        share: float,
    ) -> Gradients:
        """`share` is ignored: on tensor cores every sample is cheap enough to backpropagate."""
        field, count = self._field, len(spans)
        capacity = -(-min(self._capacity, count * march_grid.steps) // 16) * 16
        frames = batch.frames.clamp(0, len(field.codes) - 1) if self._design.code else None
        networks = self._networks(batch.rays.directions, frames)
        record = Record(
            spans.new_zeros((), dtype=torch.int64),
            spans.new_empty(capacity, dtype=torch.int32),
            spans.new_empty(3, capacity),
            spans.new_empty(NOTES.value, capacity),
            spans.new_empty(capacity, field.layout.width, dtype=torch.float16),
        )
        totals = self._trace(
            (batch.rays, batch.jitter, spans, march_grid), networks, cutoffs, record
        )

        misses = torch.addcmul(totals[:, :3] - batch.targets, 1 - totals[:, 3:4], batch.backgrounds)
        weights = batch.weights[:, None]
        by_colour = misses.clamp(-loss.huber, loss.huber) * weights
        by_distortion = weights * (loss.distortion / march_grid.steps)
        pulls = torch.cat([by_colour, batch.backgrounds, by_distortion], dim=1)
        results = Results(
            torch.zeros_like(field.trunk),
            torch.zeros_like(field.head),
            spans.new_zeros(count, self._design.code),
            spans.new_empty(field.layout.levels, capacity, FEATURES),
        )
        nearness = 1 / max(loss.near, 1e-9)
        arguments = totals, pulls, record, capacity, networks, nearness, results, self._design
        launch(backpropagate, capacity, tile(ROWS), *arguments)

        codes = torch.zeros_like(field.codes)
        if frames is not None:
            codes.index_add_(0, frames, results.codes)
        filled = record.found.clamp_max(capacity).int()
        sparse = SampleGradients(record.points[None], results.features[None], filled[None])
        errors = misses.square().mean(1)
        return Gradients([results.trunk, results.head, codes], sparse, errors, record.found)
