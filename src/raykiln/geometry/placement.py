"""Where a model's own space lies in the data set's world.

Rays, splats and grids are float32, whose step at a UTM northing of 4,507,000 m is half a metre,
and an octree's densities are float16, which overflows in a scene that is a millimetre wide. Such
a scene is therefore moved and scaled once, in float64, before anything is trained. Models, and
the bounds and cameras that they remember, are all in that *model space*. Commands convert what
they take and give. For an ordinary scene, model space is the world itself.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from raykiln.geometry.bounds import Bounds, Vector, as_vector
from raykiln.geometry.camera import Camera

_FARTHEST = 100
"""In box radii. At this distance from the origin, float32's step is 1e-5 of a radius."""
_SMALLEST_RADIUS = 1 / 16
_LARGEST_RADIUS = 4096
"""Between these, float16 holds the densities of both an opaque voxel and a faint haze."""


@dataclass(frozen=True)
class Placement:
    """The point p of model space is at origin + unit × p in the world."""

    origin: Vector = (0.0, 0.0, 0.0)
    unit: float = 1.0

    @classmethod
    def fitting(cls, bounds: Bounds) -> Self:
        """Leaves a scene with these world bounds as it is, unless it is far off, tiny or huge."""
        is_far = np.abs(bounds.centre).max() > _FARTHEST * bounds.radius
        origin = as_vector(bounds.centre if is_far else np.zeros(3))
        if _SMALLEST_RADIUS <= bounds.radius <= _LARGEST_RADIUS:
            return cls(origin)
        # A power of two, so that scaling rounds nothing.
        return cls(origin, unit=2.0 ** math.floor(math.log2(bounds.radius)))

    @property
    def is_identity(self) -> bool:
        return self == IDENTITY

    @property
    def world_from_model(self) -> np.ndarray:
        """(4, 4)"""
        matrix = np.diag([self.unit, self.unit, self.unit, 1.0])
        matrix[:3, 3] = self.origin
        return matrix

    def to_model(self, points: ArrayLike) -> np.ndarray:
        """float64 (..., 3)"""
        return (np.asarray(points, np.float64) - self.origin) / self.unit

    def to_world(self, points: ArrayLike) -> np.ndarray:
        """float64 (..., 3)"""
        return np.asarray(points, np.float64) * self.unit + self.origin

    def camera_to_model(self, camera: Camera) -> Camera:
        return _moved_camera(camera, self.to_model(camera.position))

    def camera_to_world(self, camera: Camera) -> Camera:
        return _moved_camera(camera, self.to_world(camera.position))

    def bounds_to_model(self, bounds: Bounds) -> Bounds:
        return _moved_bounds(bounds, self.to_model([bounds.low, bounds.high]))

    def bounds_to_world(self, bounds: Bounds) -> Bounds:
        return _moved_bounds(bounds, self.to_world([bounds.low, bounds.high]))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, value: dict[str, Any] | None) -> Self:
        """None stands for the identity."""
        if value is None:
            return cls()
        placement = cls(as_vector(value["origin"]), float(value["unit"]))
        if not (np.isfinite(placement.origin).all() and 0 < placement.unit < math.inf):
            raise ValueError("a placement needs a finite origin and a positive unit")
        return placement


IDENTITY = Placement()


def _moved_camera(camera: Camera, position: np.ndarray) -> Camera:
    pose = camera.world_from_camera.copy()
    pose[:3, 3] = position
    return dataclasses.replace(camera, world_from_camera=pose)


def _moved_bounds(bounds: Bounds, corners: np.ndarray) -> Bounds:
    low, high = map(as_vector, corners)
    return dataclasses.replace(bounds, low=low, high=high)
