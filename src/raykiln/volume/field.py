"""The Field seam: density and colour at points of the world."""

from torch import Tensor, nn

from raykiln.geometry.bounds import Bounds, contract, reach


class Field(nn.Module):
    """Subclass this to train, render, bake and mesh a field of your own.

    A field may also define `sh(features)`, giving (N, 3, terms) spherical-harmonic coefficients
    of its colour before the sigmoid. Baking then reads them and has no need to fit them.
    """

    _scene_bounds: Bounds
    """Set by the model that holds the field, before it is first used."""

    def to_cube(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """World points (N, 3) in the cube from -1 to 1, and the scene's scale (N,) at each.

        The subject's box is in the middle of the cube, and any surroundings, however far, are
        contracted round it. The scale is in world units: the box's radius inside the box, and
        the distance from its centre outside. Divide a density by it to suit a scene of any size.
        """
        bounds = self._scene_bounds
        local = bounds.to_local(points)
        return 2 * contract(local, bounds.shell) - 1, bounds.radius * reach(local)[:, 0]

    def density(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Density per world unit (N,), and features (N, F), at world points (N, 3)."""
        raise NotImplementedError

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        """sRGB (N, 3) in [0, 1], seen along unit `directions` (N, 3) away from the camera.

        `frame` (N,) numbers each sample's training image. It is None for a new view.
        """
        raise NotImplementedError
