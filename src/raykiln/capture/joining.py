"""Joins partial models by the photos that they have in common."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pycolmap

_MIN_COMMON = 3
"""Two photos fix the similarity between two models. A third can contradict it."""
_MAX_TURN = np.radians(2)
_MAX_SHIFT = 0.1
"""Of the spread of the common photos' positions."""

Poses = dict[int, Any]
"""Each image's cam_from_world, by its id."""


def joined(largest: Any, others: Iterable[Any]) -> Any:
    """A model without points: `largest` and those of `others` that agree with it. Or None."""
    poses = _poses(largest)
    images = {image_id: largest.image(image_id) for image_id in poses}
    cameras = dict(largest.cameras.items())
    for other in others:
        theirs = _poses(other)
        if (ours_from_theirs := _similarity(poses, theirs)) is None:
            continue
        for image_id in theirs.keys() - poses.keys():
            poses[image_id] = ours_from_theirs.transform_camera_world(theirs[image_id])
            images[image_id] = other.image(image_id)
        cameras = dict(other.cameras.items()) | cameras
    if len(poses) == largest.num_reg_images():
        return None
    model = pycolmap.Reconstruction()
    for camera in cameras.values():
        model.add_camera_with_trivial_rig(camera)
    for image_id, image in images.items():
        bare = pycolmap.Image(name=image.name, camera_id=image.camera_id, image_id=image_id)
        model.add_image_with_trivial_frame(bare, poses[image_id])
    return model


def _poses(model: Any) -> Poses:
    return {image_id: model.image(image_id).cam_from_world() for image_id in model.reg_image_ids()}


def _similarity(ours: Poses, theirs: Poses) -> Any:
    """From their world to ours, or None if the common photos do not agree on one."""
    common = sorted(ours.keys() & theirs.keys())
    if len(common) < _MIN_COMMON:
        return None
    # By the cameras' axes, since their positions may lie on a line.
    turns = [ours[each].rotation.inverse() * theirs[each].rotation for each in common]
    turn = pycolmap.average_quaternions(turns, [1.0] * len(turns))
    here = np.array([ours[each].inverse().translation for each in common])
    there = np.array([turn * theirs[each].inverse().translation for each in common])
    spread = np.linalg.norm(here.std(0))
    scale = spread / np.linalg.norm(there.std(0))
    shifts = here - scale * there
    agree = (
        max(map(turn.angle_to, turns)) < _MAX_TURN
        and np.linalg.norm(shifts - shifts.mean(0), axis=1).max() < _MAX_SHIFT * spread
    )
    return pycolmap.Sim3d(scale, turn, shifts.mean(0)) if agree else None
