"""How far from each camera the scene is, from sparse points or from LLFF's bounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raykiln.geometry.camera import Camera

_MAX_POINTS = 8192
_MIN_IN_VIEW = 10
_WIDEST = 1.5
"""The tangent at which a very wide lens's view is cut, to keep its frustum finite."""
_NEAREST_QUANTILE = 0.01
_FAR_QUANTILE = 0.7
"""Of the depths that a camera sees."""


class Depths(NamedTuple):
    """z-depths, each (cameras,). NaN where nothing is known."""

    nearest: np.ndarray
    far: np.ndarray
    """Most of the view is closer than this."""


def half_view(camera: Camera) -> np.ndarray:
    """Tangents of half the horizontal and the vertical field of view."""
    return np.minimum([camera.width / camera.fx / 2, camera.height / camera.fy / 2], _WIDEST)


def measure_depths(
    cameras: Sequence[Camera],
    points: np.ndarray | None,
    ranges: Sequence[tuple[float, float] | None],
) -> Depths | None:
    """`ranges` has each camera's stated near and far. None if neither they nor points tell."""
    if points is None:
        nearest, farthest = np.array([stated or (np.nan, np.nan) for stated in ranges]).T
        depths = between(nearest, farthest)
    else:
        columns = _sample(points)
        depths = Depths(*np.array([_quantiles_in_view(camera, columns) for camera in cameras]).T)
    return None if np.isnan(depths.nearest).all() else depths


def between(nearest: np.ndarray, farthest: np.ndarray) -> Depths:
    """Takes what is seen to be spread evenly in disparity, as a floor that recedes is."""
    return Depths(nearest, 1 / ((1 - _FAR_QUANTILE) / nearest + _FAR_QUANTILE / farthest))


def count_in_view(cameras: Sequence[Camera], points: np.ndarray) -> np.ndarray:
    """For each camera, how many of a sample of the points (N, 3) lie in its frustum."""
    columns = _sample(points)
    return np.array([len(_depths_in_view(camera, columns)) for camera in cameras])


def _sample(points: np.ndarray) -> np.ndarray:
    """(3, n), and finite."""
    sample = points[:: len(points) // _MAX_POINTS + 1]
    return np.ascontiguousarray(sample[np.isfinite(sample).all(1)].T)


def _depths_in_view(camera: Camera, columns: np.ndarray) -> np.ndarray:
    x, y, z = camera.world_from_camera[:3, :3].T @ (columns - camera.position[:, None])
    across, down = half_view(camera)
    return z[(np.abs(x) < across * z) & (np.abs(y) < down * z)]


def _quantiles_in_view(camera: Camera, columns: np.ndarray) -> tuple[float, float]:
    seen = np.sort(_depths_in_view(camera, columns))
    if len(seen) < _MIN_IN_VIEW:
        return np.nan, np.nan
    return seen[int(_NEAREST_QUANTILE * len(seen))], seen[int(_FAR_QUANTILE * len(seen))]
