"""Small corrections to a camera, and the coordinates in which they are easy to learn.

A correction is seven numbers: a move along the camera's own axes, a turn about them (a rotation
vector), and the logarithm of a factor on the focal length.

Turning a camera and moving it sideways shift its picture in nearly the same way, so their
gradients are nearly the same too, and gradient descent crawls along their difference. *Whitened*
coordinates undo that: a unit step along any of them moves the picture by a radian, and no two move
it alike. That is the preconditioner of Park et al., "CamP" (2023).
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera

MOVE = slice(0, 3)
FORWARD = 2
TURN = slice(3, 6)
POSE = slice(0, 6)
LOG_FOCAL = 6
WIDTH = 7
SUBTLE = slice(2, 6)
"""Of the whitened coordinates, the first two are tilt and pan. These are the rest: roll, orbits
round the subject, and a move towards it. A camera goes far in them to move its picture a little."""

_WIDEST = 1.0
"""The tangent of the largest angle from the axis at which a camera's picture is probed."""


def corrected(cameras: Sequence[Camera], corrections: np.ndarray) -> tuple[Camera, ...]:
    """`corrections` is (N, 7)."""
    motions = np.tile(np.eye(4), (len(cameras), 1, 1))
    motions[:, :3, :3] = Rotation.from_rotvec(corrections[:, TURN]).as_matrix()
    motions[:, :3, 3] = corrections[:, MOVE]
    zooms = np.exp(corrections[:, LOG_FOCAL]).tolist()
    return tuple(
        dataclasses.replace(
            camera,
            world_from_camera=camera.world_from_camera @ motion,
            fx=camera.fx * zoom,
            fy=camera.fy * zoom,
        )
        for camera, motion, zoom in zip(cameras, motions, zooms, strict=True)
    )


def subject_distances(cameras: Sequence[Camera], bounds: Bounds) -> np.ndarray:
    """(N,): about how far from each camera the things are that it sees."""
    positions = np.stack([camera.position for camera in cameras])
    return np.maximum(np.linalg.norm(positions - bounds.centre, axis=1), bounds.radius)


def whitening(cameras: Sequence[Camera], bounds: Bounds) -> np.ndarray:
    """(N, 6, 6): each camera's move and turn, from its whitened coordinates."""
    distances = subject_distances(cameras, bounds)
    half_views = np.array([(c.width / c.fx, c.height / c.fy) for c in cameras]) / 2
    half_views = np.minimum(half_views, _WIDEST)
    # Probes at the corners of a block of what each camera sees, in units of its distance.
    across, down, along = np.mgrid[-1:2:2, -1:2:2, -1:2:2].reshape(3, -1) / 2
    x = half_views[:, :1] * across
    y = half_views[:, 1:] * down
    nearness = np.exp(along * bounds.radius / distances[:, None])
    zero = np.zeros_like(x)
    flow_x = [x * y, -1 - x * x, y, -nearness, zero, x * nearness]
    flow_y = [1 + y * y, -x * y, -x, zero, -nearness, y * nearness]
    jacobians = np.concatenate([np.stack(flow_x, -1), np.stack(flow_y, -1)], axis=1)
    # Cholesky's factor takes from each motion what those before it do, so the turns come first.
    factors = np.linalg.cholesky(jacobians.mT @ jacobians / len(along))
    matrices = np.roll(np.linalg.inv(factors).mT, 3, axis=1)
    matrices[:, MOVE] *= distances[:, None, None]
    return matrices


def similarities(cameras: Sequence[Camera]) -> np.ndarray:
    """(N, 6, 7): the cameras' moves and turns when the world is shifted, turned or scaled a little.

    No photo can tell such a change, so nothing but a rule keeps the scene from drifting that way.
    """
    poses = np.stack([camera.world_from_camera[:3] for camera in cameras])
    to_camera = poses[:, :, :3].mT
    offsets = poses[:, :, 3] - poses[:, :, 3].mean(0)
    motions = np.zeros((len(cameras), 6, 7))
    motions[:, MOVE, :3] = to_camera
    motions[:, MOVE, 3:6] = to_camera @ np.cross(np.eye(3), offsets[:, None]).mT
    motions[:, TURN, 3:6] = to_camera
    motions[:, MOVE, 6:] = to_camera @ offsets[..., None]
    return motions
