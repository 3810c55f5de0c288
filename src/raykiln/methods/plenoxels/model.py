"""A voxel grid as a `Volume`."""

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.methods.plenoxels.field import VoxelField
from raykiln.methods.plenoxels.recipe import Recipe
from raykiln.ops import voxels
from raykiln.ops.fused import Cutoffs
from raykiln.ops.voxel_grid import VoxelGrid
from raykiln.protocols import SceneInfo, Traced
from raykiln.runtime.devices import Compute
from raykiln.volume.model import Model

_KERNEL_RAYS = 2**20


class VoxelModel(Model):
    field: VoxelField

    def __init__(
        self, grid: VoxelGrid, recipe: Recipe, scene_info: SceneInfo, compute: Compute
    ) -> None:
        if compute.backend == "cpu":
            self.rays_per_chunk = _KERNEL_RAYS
        super().__init__(VoxelField(grid), scene_info, compute)
        self.recipe = recipe

    @property
    def step_size(self) -> float:
        return self.recipe.step * self.field.grid.spacing * self.scene_info.bounds.radius

    def occupied(self, points: Tensor) -> Tensor:
        return self.field.occupied(points)

    def sampling(self, step: float) -> voxels.Sampling:
        """The same density is too faint to count, whatever the march step."""
        recipe = self.recipe
        return voxels.Sampling(step, Cutoffs(recipe.faintest * step / recipe.step, recipe.stop))

    def local(self, rays: Rays) -> Rays:
        return Rays(self.scene_info.bounds.to_local(rays.origins), rays.directions)

    def trace_chunk(self, rays: Rays, spans: Tensor) -> Traced:
        radius = self.scene_info.bounds.radius
        jitter = torch.full_like(spans[:, 0], 0.5)
        sampling = self.sampling(self.recipe.render_step)
        backend = self.compute.backend
        grid = self.field.grid
        sums = voxels.render(grid, self.local(rays), jitter, spans / radius, sampling, backend)
        return Traced(sums[:, :3], sums[:, 3], sums[:, 4] * radius)
