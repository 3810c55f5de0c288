"""A model as baking samples it: at points of the tree's own space, which is the world or NDC."""

from dataclasses import dataclass

from torch import Tensor

from raykiln.geometry.ndc import Ndc
from raykiln.protocols import Volume


@dataclass(frozen=True)
class Source:
    model: Volume
    ndc: Ndc | None = None
    z_range: tuple[float, float] = (-1.0, 1.0)
    """The part of NDC that is baked."""

    def to_world(self, points: Tensor) -> Tensor:
        return self.ndc.to_world(points)[0] if self.ndc else points

    def occupied(self, points: Tensor) -> Tensor:
        occupied = self.model.occupied(self.to_world(points))
        if self.ndc is None:
            return occupied
        low, high = self.z_range
        return occupied & (points[:, 2] > low) & (points[:, 2] < high)

    def density(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Per unit of the tree's space, and the field's features."""
        if self.ndc is None:
            return self.model.field.density(points)
        # The stretch is that along z, which is nearly the way that every ray goes.
        points, stretch = self.ndc.to_world(points)
        density, features = self.model.field.density(points)
        return density * stretch, features

    def turned(self, directions: Tensor) -> Tensor:
        """World directions (N, 3), as the tree's basis takes them."""
        return self.ndc.turned(directions) if self.ndc else directions
