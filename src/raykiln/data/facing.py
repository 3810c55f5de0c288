"""Notices cameras that face away from their scene.

The usual cause is a transforms file that was written with OpenCV's camera axes (y down, z forward)
in place of OpenGL's (y up, z backward).
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raykiln.data.depths import count_in_view
from raykiln.data.extent import find_focus
from raykiln.data.formats.listing import from_opengl
from raykiln.geometry.camera import Camera

_MAX_CAMERAS = 100
_FEWEST_POINTS = 10
_MOST_CAMERAS = 0.7
_STRAY_FRACTION = 0.05
"""Cameras that face away may still see this fraction of the points that they should."""
_CAUSE = "as happens when poses have OpenCV's camera axes in place of OpenGL's, or the reverse"


class Facing(NamedTuple):
    backward: bool = False
    """Whether every camera is sure to be back to front."""
    note: str | None = None


def find_facing(cameras: Sequence[Camera], points: np.ndarray | None, isolated: bool) -> Facing:
    """`isolated`: the images show one object and nothing else."""
    cameras = cameras[:: len(cameras) // _MAX_CAMERAS + 1]
    turned = [
        dataclasses.replace(camera, world_from_camera=from_opengl(camera.world_from_camera))
        for camera in cameras
    ]
    if points is not None and len(points) >= _FEWEST_POINTS:
        ahead = count_in_view(cameras, points)
        behind = count_in_view(turned, points)
        most_see_behind = (behind >= _FEWEST_POINTS).mean() > _MOST_CAMERAS
        if most_see_behind and ahead.sum() < _STRAY_FRACTION * behind.sum():
            return _backward("the points")
        if not ahead.any():
            return Facing(
                note="No camera sees the points. Are the points in the poses' coordinates, and "
                "are the poses camera-to-world and not world-to-camera?"
            )
    if find_focus(turned) is None:
        return Facing()
    if isolated:
        return _backward("the object")
    return Facing(
        note="The cameras all face away from one point. That is right if they looked outward. "
        f"If they circled a subject, they are back to front, {_CAUSE}: negate their y and z axes."
    )


def _backward(what: str) -> Facing:
    note = f"The cameras face away from {what}, {_CAUSE}. Their y and z axes are negated."
    return Facing(backward=True, note=note)
