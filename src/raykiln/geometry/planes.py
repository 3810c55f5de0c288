"""The plane that a scene rests on, by random sample consensus (Fischler and Bolles 1981)."""

import math
from typing import NamedTuple

import numpy as np

_TRIALS = 2000
_MAX_POINTS = 2000
_REFITS = 3


class Plane(NamedTuple):
    normal: np.ndarray
    """Of unit length, towards the cameras."""
    offset: float

    def heights(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.offset


def supporting_plane(
    points: np.ndarray,
    weights: np.ndarray,
    eyes: np.ndarray,
    up: np.ndarray,
    steepest: float,
    thickness: float,
) -> Plane | None:
    """The plane with the most weight on it and the least behind it, as seen from `eyes` (M, 3).

    Its normal is within `steepest` radians of `up`. None if no plane has more on it than behind.
    """
    if len(points) < 3:
        return None
    random = np.random.default_rng(0)
    # Three points from anywhere are seldom all on a sparse ground; three of the lowest often are.
    by_height = np.argsort(points @ up)
    reach = len(points) * random.uniform(0.05, 1, (_TRIALS, 1))
    first, second, third = points[by_height[(reach * random.random((_TRIALS, 3))).astype(int).T]]
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-30)
    normals *= np.sign(((eyes.mean(0) - first) * normals).sum(1, keepdims=True))
    offsets = (first * normals).sum(1)
    in_front = (eyes @ normals.T > offsets).mean(0) > 0.9
    allowed = in_front & (normals @ up >= math.cos(steepest))
    if not allowed.any():
        return None
    normals = normals[allowed]
    offsets = offsets[allowed]

    some = random.permutation(len(points))[:_MAX_POINTS]
    heights = (points[some] @ normals.T - offsets) / thickness
    scores = weights[some] @ ((1 - heights**2).clip(min=0) - (heights < -2))
    best = scores.argmax()
    if scores[best] <= 0:
        return None
    plane = Plane(normals[best], float(offsets[best]))
    for _ in range(_REFITS):
        plane = _refitted(plane, points[np.abs(plane.heights(points)) < thickness])
    return plane


def _refitted(plane: Plane, points: np.ndarray) -> Plane:
    """By least squares."""
    if len(points) < 3:
        return plane
    normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    normal *= math.copysign(1, normal @ plane.normal)
    return Plane(normal, float(points.mean(0) @ normal))
