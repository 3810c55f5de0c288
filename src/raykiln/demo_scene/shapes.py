"""Solid shapes with exact ray intersections and exact signed distances.

Points and directions are float32 (3, N), so that each coordinate is contiguous.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

Interval = tuple[np.ndarray, np.ndarray]
"""Distances (N,) at which rays enter and leave a convex part. A miss has leave <= enter."""

_BEVEL = 0.002
_TETRAHEDRON = np.array([[1, -1, -1, 1], [-1, -1, 1, 1], [-1, 1, -1, 1]], np.float32)


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", first, second)


def column(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float32).reshape(-1, 1)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(dot(vectors, vectors) + 1e-30)


def _cross_slab(origin: np.ndarray, direction: np.ndarray, half: float | np.ndarray) -> Interval:
    inverse = 1 / np.where(direction == 0, 1e-20, direction)
    middle = -origin * inverse
    reach = half * np.abs(inverse)
    return middle - reach, middle + reach


def _cross_round(origin: np.ndarray, direction: np.ndarray, radius: float) -> Interval:
    """A ball for three coordinates, an endless cylinder for two."""
    speed2 = dot(direction, direction) + 1e-20
    middle = -dot(origin, direction) / speed2
    closest = origin + middle * direction
    reach = np.sqrt(np.maximum(radius**2 - dot(closest, closest), 0) / speed2)
    return middle - reach, middle + reach


def _first_hit(enter: np.ndarray, leave: np.ndarray) -> np.ndarray:
    return np.where((enter > 0) & (enter < leave), enter, np.inf)


def _corner_distance(excess: np.ndarray) -> np.ndarray:
    """The distance to where slabs at right angles overlap, from how far outside each one is."""
    outside = np.maximum(excess, 0)
    return np.sqrt(dot(outside, outside)) + np.minimum(excess.max(0), 0)


class Shape:
    """Placed at `centre`, with its own z along `axis`, and turned about that by `spin` degrees."""

    def __init__(self, centre: ArrayLike, bound: float, axis: ArrayLike, spin: float) -> None:
        self.centre = column(centre)
        self.bound = bound
        """The radius of a ball that holds it."""
        z = unit(np.asarray(axis, np.float64))
        y = unit(np.cross(z, (1, 0, 0) if abs(z[0]) < 0.9 else (0, 1, 0)))
        x = np.cross(y, z)
        cos, sin = math.cos(math.radians(spin)), math.sin(math.radians(spin))
        self._local_from_world = np.array([cos * x + sin * y, cos * y - sin * x, z], np.float32)

    def to_local(self, points: np.ndarray) -> np.ndarray:
        return self._local_from_world @ (points - self.centre)

    def hit(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(N,): how far each ray goes before it enters; infinite if it never does."""
        return self._hit(self.to_local(origins), self._local_from_world @ directions)

    def distance(self, points: np.ndarray) -> np.ndarray:
        """(N,): to the surface, negative inside."""
        return self._distance(self.to_local(points))

    def normals(self, points: np.ndarray) -> np.ndarray:
        """Differences of the distance, which also round the edges just enough to catch light."""
        around = points[:, None] + _BEVEL * _TETRAHEDRON[:, :, None]
        return unit(_TETRAHEDRON @ self.distance(around.reshape(3, -1)).reshape(4, -1))

    def _hit(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _distance(self, local: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Sphere(Shape):
    def __init__(self, centre: ArrayLike, radius: float, axis: ArrayLike = (0, 0, 1)) -> None:
        super().__init__(centre, radius, axis, 0)

    def _hit(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return _first_hit(*_cross_round(origins, directions, self.bound))

    def _distance(self, local: np.ndarray) -> np.ndarray:
        return np.sqrt(dot(local, local)) - self.bound


class Box(Shape):
    def __init__(
        self, centre: ArrayLike, size: ArrayLike, axis: ArrayLike = (0, 0, 1), spin: float = 0
    ) -> None:
        self._half = column(size) / 2
        super().__init__(centre, float(np.linalg.norm(self._half)), axis, spin)

    def _hit(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        enter, leave = _cross_slab(origins, directions, self._half)
        return _first_hit(enter.max(0), leave.min(0))

    def _distance(self, local: np.ndarray) -> np.ndarray:
        return _corner_distance(np.abs(local) - self._half)


class Cylinder(Shape):
    """A rod or a disc between two points; with the radius of a `hole`, a pipe or a ring."""

    def __init__(self, start: ArrayLike, end: ArrayLike, radius: float, hole: float = 0) -> None:
        axis = np.subtract(end, start)
        self._half = float(np.linalg.norm(axis)) / 2
        self._radius = radius
        self._hole = hole
        super().__init__(np.add(start, end) / 2, math.hypot(self._half, radius), axis, 0)

    def _hit(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        ends = _cross_slab(origins[2], directions[2], self._half)
        wall = _cross_round(origins[:2], directions[:2], self._radius)
        enter, leave = np.maximum(ends[0], wall[0]), np.minimum(ends[1], wall[1])
        if not self._hole:
            return _first_hit(enter, leave)
        hole_enter, hole_leave = _cross_round(origins[:2], directions[:2], self._hole)
        before = _first_hit(enter, np.minimum(leave, hole_enter))
        return np.minimum(before, _first_hit(np.maximum(enter, hole_leave), leave))

    def _distance(self, local: np.ndarray) -> np.ndarray:
        across = np.sqrt(dot(local[:2], local[:2]))
        radial = across - self._radius
        if self._hole:
            radial = np.maximum(radial, self._hole - across)
        return _corner_distance(np.stack([radial, np.abs(local[2]) - self._half]))
