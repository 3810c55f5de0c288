"""Finds what the photos are of: an upright box round it, and the ground under it.

People keep their subject near the middle of the picture while they move round it. So the subject
is the connected lump of surface that gets the most of that *attention*, once the ground that it
stands on, or the wall that it hangs on, is taken away.

Lengths here are fractions of the cameras' median distance from the subject, so units do not matter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.planes import Plane, supporting_plane
from raykiln.geometry.upright_box import UprightBox, upright_axes

_MAX_POINTS = 60_000
_MAX_CAMERAS = 64
_FEWEST_POINTS = 20
_CORE_FRACTION = 0.03
"""The points with the most attention, which are taken to lie on the subject or right by it."""
_VOXEL = 0.012
_LINK = 0.04
"""Surfaces nearer to each other than this belong to one lump."""
_THICKNESS = 0.012
"""How far a point of the ground may lie from its plane."""
_STEEPEST_GROUND = math.radians(25)
_FLATTEST_WALL = math.radians(65)
_LEVEL_ENOUGH = math.radians(2)
_LEAST_TABLE = 0.15
"""Of all the surface above the floor."""
_LEAST_PARALLAX = math.radians(8)
_MARGIN = 0.06
"""Of each side, at each end: edges and tips have few points."""


class _Surface(NamedTuple):
    """One point for each voxel that has any, so that a count measures area and not texture."""

    points: np.ndarray
    mass: np.ndarray
    in_frame: np.ndarray
    attention: np.ndarray

    def select(self, index: np.ndarray) -> "_Surface":
        return _Surface(*(values[index] for values in self))


def find_subject(
    points: np.ndarray,
    cameras: Sequence[Camera],
    up: ArrayLike,
    weights: np.ndarray | None = None,
    *,
    isolated: bool = False,
) -> UprightBox | None:
    """None where the cameras walk past things or face a view, and so have no one subject.

    `points` (N, 3) lie on surfaces: sparse points, rendered depths or the centres of splats.
    `weights` (N,) say how much surface each stands for. `isolated`: there is nothing but subject.
    """
    points = _sample(np.asarray(points, np.float64), weights)
    cameras = cameras[:: len(cameras) // _MAX_CAMERAS + 1]
    if len(points) < _FEWEST_POINTS or not cameras:
        return None
    in_frame, attention = measure_attention(points, cameras)
    core = attention >= np.quantile(attention, 1 - _CORE_FRACTION)
    middle = np.median(points[core], axis=0)
    offsets = np.array([camera.position for camera in cameras]) - middle
    distance = float(np.median(np.linalg.norm(offsets, axis=1)))
    if not distance or not (isolated or (in_frame[core].mean() > 0.6 and _circles(offsets))):
        return None

    local = (points - middle) / distance
    near = np.linalg.norm(local, axis=1) < 1.5
    surface = _voxelised(_Surface(local, np.ones(len(local)), in_frame, attention).select(near))
    zenith = np.asarray(up, np.float64) / np.linalg.norm(up)
    ground = None
    if not isolated:
        surface, ground = _without_surroundings(surface, offsets / distance, zenith)
    lump = _main_lump(surface, isolated)
    if len(lump) < _FEWEST_POINTS:
        return None
    axes = _tightest_axes(lump, ground.normal if ground else zenith, away=-offsets.mean(0))
    low, high = np.quantile(lump @ axes.T, (0.001, 0.999), axis=0)
    margin = np.maximum(_MARGIN * (high - low), _VOXEL / 2)
    on_ground = bool(ground and low[2] - ground.offset < (high[2] - low[2]) / 2)
    low -= margin
    high += margin
    if ground and on_ground:
        low[2] = ground.offset
    shift = axes @ middle
    return UprightBox.between(shift + distance * low, shift + distance * high, axes, on_ground)


def upright_part(points: ArrayLike, box: Bounds, up: ArrayLike) -> UprightBox:
    """The subject that a user's box names: that box if it is upright, or else what lies in it."""
    given = UprightBox.from_bounds(box)
    axes = upright_axes(up)
    if np.abs(axes[2]).max() > math.cos(_LEVEL_ENOUGH):
        return UprightBox.around(given.corners(), upright_axes(axes[2].round()))
    inside = np.asarray(points, np.float64)
    inside = inside[given.contains(inside)]
    return UprightBox.around(inside if len(inside) >= _FEWEST_POINTS else given.corners(), axes)


def measure_attention(
    points: np.ndarray, cameras: Sequence[Camera]
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the fraction of the photos that frame it, and how near their middles it is.

    Both run from 0 to 1. Lens distortion and occlusion are ignored.
    """
    in_frame = np.zeros(len(points))
    attention = np.zeros(len(points))
    for camera in cameras:
        x, y, depth = camera.world_from_camera[:3, :3].T @ (points - camera.position).T
        ahead = np.maximum(depth, 1e-30)
        across = (2 * (camera.fx * x / ahead + camera.cx) / camera.width - 1).clip(-9, 9)
        down = (2 * (camera.fy * y / ahead + camera.cy) / camera.height - 1).clip(-9, 9)
        framed = (depth > 0) & (np.abs(across) < 1) & (np.abs(down) < 1)
        in_frame += framed
        attention += framed * np.exp(-2 * (across**2 + down**2))
    return in_frame / len(cameras), attention / len(cameras)


def _sample(points: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Finite points of equal weight, and not too many."""
    finite = np.isfinite(points).all(1)
    if weights is None:
        return points[finite][:: len(points) // _MAX_POINTS + 1]
    totals = np.cumsum(np.where(finite, np.nan_to_num(weights), 0), dtype=np.float64)
    if not len(totals) or totals[-1] <= 0:
        return points[:0]
    return points[
        np.searchsorted(totals, (np.arange(_MAX_POINTS) + 0.5) / _MAX_POINTS * totals[-1])
    ]


def _circles(offsets: np.ndarray) -> bool:
    """Whether cameras at these offsets (N, 3) from a point move round it, more than towards it."""
    distances = np.linalg.norm(offsets, axis=1).clip(min=1e-30)
    directions = offsets / distances[:, None]
    parallax = float(np.sqrt(directions.var(0).sum()))
    return parallax > max(_LEAST_PARALLAX, float(np.log(distances).std()))


def _voxelised(surface: _Surface) -> _Surface:
    cells = np.floor(surface.points / _VOXEL).astype(np.int64) @ (1 << 20, 1 << 10, 1)
    _, first, counts = np.unique(cells, return_index=True, return_counts=True)
    return surface.select(first)._replace(mass=counts)


def _without_surroundings(
    surface: _Surface, eyes: np.ndarray, up: np.ndarray
) -> tuple[_Surface, Plane | None]:
    """Takes away the ground and a wall behind, with all that lies beyond them."""
    ground = None
    for steepest in (_STEEPEST_GROUND, math.pi):
        plane = supporting_plane(surface.points, surface.attention, eyes, up, steepest, _THICKNESS)
        if plane is None or not _is_surroundings(plane, surface):
            continue
        slope = math.acos(np.clip(plane.normal @ up, -1, 1))
        if _is_table(plane, ground, surface) if ground else slope <= _STEEPEST_GROUND:
            ground = plane  # a table takes the place of the floor
        elif ground and slope < _FLATTEST_WALL:
            continue  # neither table nor wall, and so more likely a face of the subject
        surface = surface.select(plane.heights(surface.points) > 2 * _THICKNESS)
    return surface, ground


def _is_table(plane: Plane, floor: Plane, surface: _Surface) -> bool:
    is_broad = np.mean(np.abs(plane.heights(surface.points)) < _THICKNESS) > _LEAST_TABLE
    return bool(is_broad and plane.normal @ floor.normal > math.cos(2 * _LEVEL_ENOUGH))


def _is_surroundings(plane: Plane, surface: _Surface) -> bool:
    """Whether a plane runs out of the pictures, while something stands out from it in their middle.

    The front of a building or a painting fails this, and so stays the subject.
    """
    heights = plane.heights(surface.points)
    on_plane = np.abs(heights) < _THICKNESS
    central = surface.attention > 0.7 * surface.attention.max()
    stands_out = np.mean(heights[central] > 3 * _THICKNESS) > 0.25
    runs_out = np.sum(surface.in_frame[on_plane] < 0.9)
    return bool(stands_out and runs_out >= max(_FEWEST_POINTS / 2, 0.15 * on_plane.sum()))


def _main_lump(surface: _Surface, isolated: bool) -> np.ndarray:
    """The points of the lump with the most attention, and of any that rival it."""
    if len(surface.points) < _FEWEST_POINTS:
        return surface.points
    # Haze and the edges of depth maps put a few points in many voxels.
    typical_mass = np.average(surface.mass, weights=surface.attention + 1e-9)
    solid = surface.mass >= 0.15 * typical_mass
    surface = surface.select(solid & (isolated | (surface.in_frame > 0.4)))
    count = len(surface.points)
    if not count:
        return surface.points
    pairs = KDTree(surface.points).query_pairs(_LINK, output_type="ndarray")
    # A stray point, with hardly any neighbours, must not make a bridge to something else.
    neighbours = np.bincount(pairs.ravel(), minlength=count)
    pairs = pairs[(neighbours[pairs] >= 0.15 * np.median(neighbours)).all(1)]
    links = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(count, count))
    _, lumps = connected_components(links, directed=False)
    totals = np.bincount(lumps, np.ones(count) if isolated else surface.attention**2)
    return surface.points[totals[lumps] >= (0.01 if isolated else 0.1) * totals.max()]


def _tightest_axes(points: np.ndarray, up: np.ndarray, away: np.ndarray) -> np.ndarray:
    """Of the upright axes within 45° of facing `away`, those that give the smallest footprint."""
    right, ahead, _ = upright_axes(up, away)
    turns = [
        upright_axes(up, math.cos(angle) * ahead + math.sin(angle) * right)
        for angle in np.radians(np.arange(-45, 45, 2.5))
    ]

    def footprint(axes: np.ndarray) -> float:
        low, high = np.quantile(points @ axes[:2].T, (0.01, 0.99), axis=0)
        return float((high - low).prod())

    return min(turns, key=footprint)
