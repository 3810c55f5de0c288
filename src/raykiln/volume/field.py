"""The Field seam: density and colour at points of the world."""

from torch import Tensor, nn


class Field(nn.Module):
    """Subclass this to train, render, bake and mesh a field of your own.

    A field may also define `sh(features)`, giving (N, 3, terms) spherical-harmonic coefficients
    of its colour before the sigmoid. Baking then reads them and has no need to fit them.
    """

    def density(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Density per world unit (N,), and features (N, F), at world points (N, 3)."""
        raise NotImplementedError

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        """sRGB (N, 3) in [0, 1], seen along unit `directions` (N, 3) away from the camera.

        `frame` (N,) numbers each sample's training image. It is None for a new view.
        """
        raise NotImplementedError
