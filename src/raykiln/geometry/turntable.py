"""A loop round the subject that keeps it all in frame, and keeps to where photos were taken."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox, upright_axes

_WIDEST_GAP = math.radians(120)
"""A turntable crosses no wider gap between cameras: nothing is known of that side."""
_SWING = 0.75
"""Of the arc that was photographed, whose ends only a photo or two have seen."""
_SMOOTHING = 0.3
"""Of that arc too."""
_FILL = 0.92
"""How near the edge of the frame the subject may come."""
_LEAST_ZOOM = 0.65
_MOST_ZOOM = 1.6
"""Of the photos' focal length. Wider would show what they missed, and narrower their pixels."""
_RETREAT = 1.05
_JUDGED_FRAMES = 60


class Coverage(NamedTuple):
    """Where cameras stand, as seen from a point. Angles are in radians."""

    azimuth: float
    """The middle of the arc that holds them all, anticlockwise from the first axis."""
    arc: float
    highest: float
    """The greatest elevation."""

    @classmethod
    def of(cls, cameras: Sequence[Camera], centre: np.ndarray, axes: np.ndarray) -> Self:
        azimuths, elevations, _ = _polar(cameras, centre, axes)
        azimuths.sort()
        gaps = np.diff(azimuths, append=azimuths[0] + math.tau)
        return cls(
            azimuth=float(azimuths[gaps.argmax()] + gaps.max() / 2 + math.pi),
            arc=float(math.tau - gaps.max()),
            highest=float(elevations.max()),
        )

    @property
    def goes_round(self) -> bool:
        return self.arc >= math.tau - _WIDEST_GAP


@dataclasses.dataclass(frozen=True)
class Shot:
    """How the subject is to be framed."""

    size: tuple[int, int] | None = None
    distance: float = 1.0
    """A multiple of the one that frames the subject."""
    elevation_degrees: float | None = None
    outline: np.ndarray | None = None
    """(N, 3): points of the subject to keep in frame. By default, the corners of its box."""


def turntable(
    cameras: Sequence[Camera],
    bounds: Bounds,
    up: Vector,
    count: int,
    subject: UprightBox | None = None,
    shot: Shot | None = None,
) -> list[Camera]:
    """A circle. If the cameras saw only one side, it swings to and fro along the line they took.

    With no subject it keeps the cameras' distance and zoom. With no cameras it frames the bounds.
    """
    shot = shot or Shot()
    axes = np.array(subject.axes) if subject else upright_axes(up)
    centre = paths.middle(cameras, bounds, subject)
    turns = math.tau * np.arange(count) / count
    if cameras:
        like = paths.typical(cameras)
        azimuths, elevations, distances = _route(cameras, centre, axes, turns)
        distances = np.where(distances > 0, distances, bounds.radius)
    else:
        like = Camera.looking_at(axes[1], (0, 0, 0))
        azimuths = turns - math.pi / 2
        elevations = np.full(count, math.radians(25))
        distances = np.full(count, 4 * bounds.radius)
    if shot.size:
        like = paths.reframe(like, *shot.size)
    if shot.elevation_degrees is not None:
        elevations = np.full(count, math.radians(shot.elevation_degrees))
    level = np.cos(elevations) * (np.cos(azimuths), np.sin(azimuths))
    offsets = (distances * np.vstack([level, np.sin(elevations)])).T

    def loop(scale: float) -> list[Camera]:
        scaled = scale * offsets
        if shot.elevation_degrees is None:  # a step back from a tall thing does not go underground
            scaled[:, 2] = np.where(offsets[:, 2] < 0, offsets[:, 2], scaled[:, 2])
        return [paths.aim(like, centre + offset, centre, axes[2]) for offset in scaled @ axes]

    retreat = 1.0
    if subject:
        outline = subject.corners() if shot.outline is None else shot.outline
        while (zoom := _zoom_to_fill(loop(retreat), outline)) < _LEAST_ZOOM:
            retreat *= _RETREAT
        zoom = min(zoom, _MOST_ZOOM)
        like = dataclasses.replace(like, fx=zoom * like.fx, fy=zoom * like.fy)
    return loop(shot.distance * retreat)


def _route(
    cameras: Sequence[Camera], centre: np.ndarray, axes: np.ndarray, turns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The azimuth, the elevation and the distance at each of `turns`."""
    azimuths, elevations, distances = _polar(cameras, centre, axes)
    coverage = Coverage.of(cameras, centre, axes)
    if len(cameras) < 3 or coverage.goes_round:
        ones = np.ones_like(turns)
        return azimuths[0] + turns, np.median(elevations) * ones, np.median(distances) * ones
    swing = _SWING * coverage.arc / 2 * np.sin(turns)
    seen = (azimuths - coverage.azimuth + math.pi) % math.tau - math.pi
    # Each place follows the photos that were taken from about that side (kernel regression).
    apart = (swing[:, None] - seen) / (_SMOOTHING * coverage.arc + 1e-9)
    weights = softmax(-(apart**2), axis=1)
    return coverage.azimuth + swing, weights @ elevations, weights @ distances


def _polar(
    cameras: Sequence[Camera], centre: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cameras' azimuths, elevations and distances."""
    x, y, z = axes @ np.array([camera.position - centre for camera in cameras]).T
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)), np.sqrt(x * x + y * y + z * z)


def _zoom_to_fill(cameras: Sequence[Camera], points: np.ndarray) -> float:
    """The most by which these centred cameras can zoom in, and all still frame the points."""
    judged = cameras[:: len(cameras) // _JUDGED_FRAMES + 1]
    poses = np.array([camera.world_from_camera for camera in judged])
    x, y, depth = ((points - poses[:, None, :3, 3]) @ poses[:, :3, :3]).T
    if depth.min() <= 0:
        return 0.0
    like = cameras[0]
    across = np.abs(x / depth).max() * like.fx / like.cx
    down = np.abs(y / depth).max() * like.fy / like.cy
    return _FILL / max(float(across), float(down), 1e-9)
