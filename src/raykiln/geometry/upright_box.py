"""A box that stands upright in a world whose own axes may be tilted any way."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from raykiln.geometry.bounds import Bounds, Vector, as_vector

_GROUND_THICKNESS = 0.02
"""Of the longest side."""


@dataclass(frozen=True)
class UprightBox:
    centre: Vector
    axes: tuple[Vector, Vector, Vector]
    """Unit vectors in the world: to the right, away from the viewer, and up."""
    size: Vector
    """The lengths of the sides along those axes."""
    on_ground: bool = False
    """Whether the bottom face lies in a ground, such as a table or a floor."""

    @classmethod
    def between(
        cls, low: np.ndarray, high: np.ndarray, axes: np.ndarray, on_ground: bool = False
    ) -> Self:
        """`low` and `high` are measured from the world's origin along the rows of `axes`."""
        right, away, up = map(as_vector, axes)
        centre = (low + high) / 2 @ axes
        return cls(as_vector(centre), (right, away, up), as_vector(high - low), on_ground)

    @classmethod
    def from_bounds(cls, bounds: Bounds) -> Self:
        """The same box, along the world's own axes."""
        return cls.between(np.array(bounds.low), np.array(bounds.high), np.eye(3))

    @classmethod
    def around(cls, points: np.ndarray, axes: np.ndarray, outliers: float = 0.0) -> Self:
        """Along the rows of `axes`. It leaves out that fraction of the points at each face."""
        low, high = np.quantile(points @ axes.T, (outliers, 1 - outliers), axis=0)
        return cls.between(low, high, axes)

    def corners(self) -> np.ndarray:
        """(8, 3), in the world."""
        signs = np.array(list(product((-0.5, 0.5), repeat=3)))
        return self.centre + (signs * self.size) @ np.array(self.axes)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """bool (N,) for world points (N, 3)."""
        local = (points - self.centre) @ np.array(self.axes).T
        return (2 * np.abs(local) <= self.size).all(1)

    def above_ground(self) -> Self:
        """Less the sliver at the bottom that holds the ground's own surface, if it has one."""
        if not self.on_ground:
            return self
        axes = np.array(self.axes)
        low = axes @ self.centre - np.divide(self.size, 2)
        high = low + self.size
        low[2] += min(_GROUND_THICKNESS * max(self.size), self.size[2] / 4)
        return self.between(low, high, axes)

    def bounds(self) -> Bounds:
        """The smallest box along the world's axes that holds this one."""
        corners = self.corners()
        return Bounds(as_vector(corners.min(0)), as_vector(corners.max(0)))

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        right, away, up = map(as_vector, value["axes"])
        centre = as_vector(value["centre"])
        return cls(centre, (right, away, up), as_vector(value["size"]), bool(value["on_ground"]))


def upright_axes(up: ArrayLike, away: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """The rows right, away and up. `away` is levelled; if nothing is left of it, any way does."""
    zenith = np.asarray(up, np.float64) / np.linalg.norm(up)
    right = np.cross(np.asarray(away, np.float64), zenith)
    if np.linalg.norm(right) <= 1e-6 * np.linalg.norm(away):
        axis = np.eye(3)[np.abs(zenith).argmin()]
        right = axis - (axis @ zenith) * zenith
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(zenith, right), zenith])
