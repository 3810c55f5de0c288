"""Where the subject is, in any units and with nothing set by hand.

Cameras that circle a subject give its box by where their axes meet. All others (facing one way,
looking outward, walking through) give a box round the nearer part of what they see.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raykiln.data.depths import Depths, between, half_view
from raykiln.geometry.bounds import Bounds, Vector, as_vector
from raykiln.geometry.camera import Camera

_SUBJECT_RADIUS = 0.6
"""Of the cameras' distance."""
_OBJECT_MARGIN = 1.2
"""An isolated object may stick out of the picture."""
_MIN_FAN_DEGREES = 10
"""Axes that fan out less than this meet wherever the photographer's aim happened to wander."""
_MIN_FACING = 0.7
_MAX_MISS_DEGREES = 35
"""This fraction of the cameras must be aimed this close to where the axes meet."""
_DEEPEST = 4
"""The box ends this many times as far away as it begins, at most. Detail beyond is small."""


class Extent(NamedTuple):
    bounds: Bounds
    near: float
    guessed: bool = False
    """Whether the data gave no hold on the scene's depth."""


def find_extent(cameras: Sequence[Camera], depths: Depths | None, isolated: bool) -> Extent:
    """`isolated`: the images show the subject and nothing else."""
    poses = np.stack([camera.world_from_camera[:3] for camera in cameras])
    views = np.stack([half_view(camera) for camera in cameras])
    focus = find_focus(cameras, min_fan=1 if isolated else _MIN_FAN_DEGREES)
    if focus is not None:
        distances = np.linalg.norm(poses[:, :, 3] - focus, axis=1)
        distance = float(np.median(distances))
        if isolated:
            radius = min(_OBJECT_MARGIN * float(np.median(views.max(1))), 0.75) * distance
            return Extent(Bounds.around(focus, radius), 0.05 * float(distances.min()))
        if depths is None or _is_among(distance, depths):
            bounds = Bounds.around(focus, _SUBJECT_RADIUS * distance, unbounded=True)
            return Extent(bounds, _near(depths) if depths else 0.1 * float(distances.min()))
    known = depths or _guess_depths(poses)
    low, high = _seen_box(poses, views, known)
    near = _near(known) if depths else 0.2 * _near(known)
    return Extent(Bounds(low, high, unbounded=not isolated), near, guessed=depths is None)


def find_focus(cameras: Sequence[Camera], min_fan: float = _MIN_FAN_DEGREES) -> np.ndarray | None:
    """The point nearest to the cameras' axes, if they meet in front of them."""
    poses = np.stack([camera.world_from_camera[:3] for camera in cameras])
    forward = poses[:, :, 2]
    positions = poses[:, :, 3]
    off_axis = np.eye(3) - forward[:, :, None] * forward[:, None]
    if np.linalg.eigvalsh(off_axis.mean(0))[0] < np.sin(np.radians(min_fan)) ** 2:
        return None
    weights = np.ones(len(poses))
    for _ in range(5):  # reweighted, so that a few cameras that look elsewhere do not pull
        weighted = off_axis * weights[:, None, None]
        focus = np.linalg.solve(weighted.sum(0), np.einsum("nij,nj->i", weighted, positions))
        local = np.einsum("nij,ni->nj", poses[:, :, :3], focus - positions)
        miss = np.arctan2(np.linalg.norm(local[:, :2], axis=1), local[:, 2])
        weights = 1 / (1 + (miss / 0.2) ** 2)
    rounding = 1e-9 * np.abs(positions).max()
    facing = (miss < np.radians(_MAX_MISS_DEGREES)) & (local[:, 2] > rounding)
    return focus if facing.mean() >= _MIN_FACING else None


def _is_among(distance: float, depths: Depths) -> bool:
    """Whether there is anything near where the axes meet."""
    nearest, far = np.nanmedian(depths, axis=1)
    return nearest < (1 + _SUBJECT_RADIUS) * distance and far > (1 - _SUBJECT_RADIUS) * distance


def _near(depths: Depths) -> float:
    """With a wide margin, since a plain surface has no points."""
    return 0.4 * float(np.nanmin(depths.nearest))


def _guess_depths(poses: np.ndarray) -> Depths:
    """From the only length that there is: how far the cameras are spread."""
    forward = poses[:, :, 2]
    offsets = poses[:, :, 3] - poses[:, :, 3].mean(0)
    spread = float(np.sqrt((offsets**2).sum(1).mean()))
    if spread <= 1e-9 * np.abs(poses[:, :, 3]).max():
        spread = 1.0
    ahead = (offsets * forward).sum(1) / spread
    facing_one_way = np.linalg.norm(forward.mean(0)) > 0.9 and ahead.std() < 0.5
    looking_outward = ahead.mean() > 0.5
    nearest = (3.0 if facing_one_way else 1.5 if looking_outward else 0.2) * spread
    return between(np.full(len(poses), nearest), np.array(np.inf))


def _seen_box(poses: np.ndarray, views: np.ndarray, depths: Depths) -> tuple[Vector, Vector]:
    """The box that holds most of the frusta, each cut to the nearer part of its content."""
    steps = np.linspace(-1, 1, 5)
    x, y, along = np.array(list(itertools.product(steps, steps, (steps + 1) / 2))).T
    # Padded, so that a flat scene has a box with some depth.
    begin = 0.8 * depths.nearest[:, None]
    end = np.minimum(1.2 * depths.far[:, None], _DEEPEST * begin)
    z = begin + along * (end - begin)
    local = np.stack([x * views[:, :1] * z, y * views[:, 1:] * z, z, np.ones_like(z)], axis=1)
    corners = np.concatenate(poses @ local, axis=1)
    low, high = np.nanquantile(corners, (0.03, 0.97), axis=1)
    return as_vector(low), as_vector(high)
