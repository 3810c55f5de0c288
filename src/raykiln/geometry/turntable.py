"""A loop round the subject that keeps it all in frame, and keeps to where photos were taken."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox, upright_axes

_WIDEST_GAP = math.radians(120)
"""A turntable crosses no wider gap between cameras: nothing is known of that side."""
_SWING = 0.9
"""Of the arc that was photographed."""
_FILL = 0.96
"""How near the edge of the frame the corners of the subject's box may come."""
_LEAST_ZOOM = 0.75
_MOST_ZOOM = 1.6
"""Of the photos' focal length. Wider would show what they missed, and narrower their pixels."""
_RETREAT = 1.03


class Coverage(NamedTuple):
    """Where cameras stand, as seen from a point. Angles are in radians."""

    distance: float
    elevation: float
    """Both are medians."""
    azimuth: float
    """The middle of the arc that holds them all, anticlockwise from the first axis."""
    arc: float
    highest: float
    """The greatest elevation."""

    @classmethod
    def of(cls, cameras: Sequence[Camera], centre: np.ndarray, axes: np.ndarray) -> Self:
        x, y, z = axes @ np.array([camera.position - centre for camera in cameras]).T
        azimuths = np.sort(np.arctan2(y, x))
        gaps = np.diff(azimuths, append=azimuths[0] + math.tau)
        elevations = np.arctan2(z, np.hypot(x, y))
        return cls(
            distance=float(np.median(np.sqrt(x * x + y * y + z * z))),
            elevation=float(np.median(elevations)),
            azimuth=float(azimuths[gaps.argmax()] + gaps.max() / 2 + math.pi),
            arc=float(math.tau - gaps.max()),
            highest=float(elevations.max()),
        )

    @property
    def goes_round(self) -> bool:
        return self.arc >= math.tau - _WIDEST_GAP


@dataclasses.dataclass(frozen=True)
class Shot:
    """What the user may direct."""

    size: tuple[int, int] | None = None
    distance: float = 1.0
    """A multiple of the one that frames the subject."""
    elevation_degrees: float | None = None


def turntable(
    cameras: Sequence[Camera],
    bounds: Bounds,
    up: Vector,
    count: int,
    subject: UprightBox | None = None,
    shot: Shot | None = None,
) -> list[Camera]:
    """If the cameras saw only one side, it swings to and fro over that.

    With no subject it keeps the cameras' distance and zoom. With no cameras it frames the bounds.
    """
    shot = shot or Shot()
    axes = np.array(subject.axes) if subject else upright_axes(up)
    centre = paths.middle(cameras, bounds, subject)
    turns = math.tau * np.arange(count) / count
    if cameras:
        like = paths.typical(cameras)
        coverage = Coverage.of(cameras, centre, axes)
        x, y, _ = axes @ (cameras[0].position - centre)
        azimuths = math.atan2(y, x) + turns
        if len(cameras) >= 3 and not coverage.goes_round:
            azimuths = coverage.azimuth + _SWING * coverage.arc / 2 * np.sin(turns)
        distance = coverage.distance or bounds.radius
        elevation = coverage.elevation
    else:
        like = Camera.looking_at(axes[1], (0, 0, 0))
        azimuths = turns - math.pi / 2
        distance = 4 * bounds.radius
        elevation = math.radians(25)
    if shot.size:
        like = paths.reframe(like, *shot.size)
    if shot.elevation_degrees is not None:
        elevation = math.radians(shot.elevation_degrees)
    level = math.cos(elevation) * np.column_stack([np.cos(azimuths), np.sin(azimuths)])
    outwards = np.column_stack([level, np.full(count, math.sin(elevation))]) @ axes

    def circle(radius: float) -> list[Camera]:
        return [paths.aim(like, centre + radius * way, centre, axes[2]) for way in outwards]

    if subject:
        while (zoom := _zoom_to_fill(circle(distance), subject)) < _LEAST_ZOOM:
            distance *= _RETREAT
        zoom = min(zoom, _MOST_ZOOM)
        like = dataclasses.replace(like, fx=zoom * like.fx, fy=zoom * like.fy)
    return circle(shot.distance * distance)


def _zoom_to_fill(cameras: Sequence[Camera], subject: UprightBox) -> float:
    """The most by which these centred cameras can zoom in, and all still frame the whole box."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    x, y, depth = ((subject.corners() - poses[:, None, :3, 3]) @ poses[:, :3, :3]).T
    if depth.min() <= 0:
        return 0.0
    like = cameras[0]
    across = np.abs(x / depth).max() * like.fx / like.cx
    down = np.abs(y / depth).max() * like.fy / like.cy
    return _FILL / max(float(across), float(down), 1e-9)
