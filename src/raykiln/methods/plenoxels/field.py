"""A voxel grid as a field: what baking and meshing read."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from raykiln.geometry.harmonics import sh_colour
from raykiln.ops.voxel_grid import COLOUR, TERMS, VoxelGrid
from raykiln.volume.field import Field


class VoxelField(Field):
    """Its features are the interpolated row."""

    def __init__(self, grid: VoxelGrid) -> None:
        super().__init__()
        self.grid = grid

    def occupied(self, points: Tensor) -> Tensor:
        local = self._scene_bounds.to_local(points)
        low, high = self.grid.box
        inside = ((local >= low) & (local <= high)).all(-1)
        return inside & self.grid.march_grid(1).contains(local / 2 + 0.5)

    def density(self, points: Tensor) -> tuple[Tensor, Tensor]:
        bounds = self._scene_bounds
        log_density, rows = interpolate(self.grid, bounds.to_local(points))
        density = torch.where(self.occupied(points), log_density.exp() / bounds.radius, 0)
        return density, rows[:, COLOUR]

    def sh(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (TERMS, 3)).mT

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        return sh_colour(self.sh(features), directions)


def interpolate(grid: VoxelGrid, local: Tensor) -> tuple[Tensor, Tensor]:
    """The log-density (N,) and the row (N, 32) at points, from the corners that have a row."""
    vertices, shares = grid.corners(grid.to_places(local))
    links = grid.links.take(vertices)
    shares = shares.clamp_min_(1e-6) * (links > 0)
    shares /= shares.sum(1, keepdim=True).clamp_min(1e-6)
    rows = embedding_bag(links, grid.rows, per_sample_weights=shares, mode="sum")
    return (grid.log_density.take(vertices) * shares).sum(1), rows
