"""The hash-grid model on its fast path."""

from functools import cached_property, partial

from torch import Tensor, nn

from raykiln.geometry.camera import Rays
from raykiln.methods.ngp.field import GridField
from raykiln.ops.adam import scatter_adam
from raykiln.ops.fused import BY_ORIGIN, Batch, FastPath, Gradients, Loss
from raykiln.protocols import Traced
from raykiln.volume.marched import MarchedModel
from raykiln.volume.model import spans_of
from raykiln.volume.trainable import TABLE

_HEADROOM = 3
"""The ray count follows the samples a round late, so a step may have more than it aims for."""


class GridModel(MarchedModel):
    field: GridField
    rays_per_chunk = 2**20

    @cached_property
    def _fast(self) -> FastPath:
        capacity = _HEADROOM * self.recipe.learning.batch
        return FastPath(self.field.fused(), capacity, self.compute.backend)

    def trace_chunk(self, rays: Rays, spans: Tensor, footprint: float = 0.0) -> Traced:
        footprints = spans.new_full((len(spans),), footprint) if footprint else None
        local = self._local(rays)
        sums = self._fast.render(local, spans / self.radius, *self.render_plan, footprints)
        return Traced(sums[:, :3], sums[:, 3], sums[:, 4] * self.radius)

    def learned(self) -> dict[str, nn.Parameter]:
        field = self.field
        return {"field.trunk": field.trunk, "field.head": field.head, "field.codes": field.codes}

    def gradients(self, batch: Batch) -> Gradients:
        learning = self.recipe.learning
        gradients = self._fast.gradients(
            batch._replace(rays=self._local(batch.rays)),
            spans_of(batch) / self.radius,
            *self.training_plan,
            Loss(learning.huber, self.distortion, learning.near_fade),
            learning.backward_share,
            self.field.ray_levels * self.rig.moves_cameras if self.rig else None,
        )
        if gradients.by_ray is not None:  # from local space to the world
            gradients.by_ray[:, BY_ORIGIN] /= self.radius
        return gradients

    def apply_gradients(self, gradients: Gradients, step: int, fraction: float) -> None:
        assert gradients.sparse is not None
        table = self.field.table
        layout = self.field.layout
        backend = self.compute.backend
        adam = self.adam_step(TABLE, step, fraction)
        moments = self.optimiser.group.moments_of(TABLE, adam.moment_count)
        networks = partial(super().apply_gradients, gradients, step, fraction)
        scatter_adam(table, layout, gradients.sparse, moments, adam, backend, beside=networks)
