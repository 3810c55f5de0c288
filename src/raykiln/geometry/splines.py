"""A smooth camera move through keyframes."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import upright_axes

_SAMPLES_PER_LEG = 32
_LEAST_LEVEL = 0.3
"""A camera whose forward axis has less of a level part looks straight up or down."""


def quaternion_of(rotation: np.ndarray) -> np.ndarray:
    """(w, x, y, z), of either sign."""
    return np.roll(Rotation.from_matrix(rotation).as_quat(), 1)


def spread(cameras: Sequence[Camera]) -> float:
    """The length that counts as much as a turn of one radian: how far the cameras lie apart."""
    positions = np.array([camera.position for camera in cameras])
    return float(np.linalg.norm(positions - positions.mean(0), axis=1).max()) or 1.0


def interpolate(
    keys: Sequence[Camera], count: int, up: ArrayLike = (0, 0, 1), distances: ArrayLike = 0.0
) -> list[Camera]:
    """`count` cameras from the first key to the last, through the others, at a steady pace.

    It is the point at `distances` (K,) ahead of each key that follows a curve, so that the camera
    swings round what it looks at. It turns about `up`, so that a level horizon stays level.
    The zoom moves too. The size and the lens are the first key's.
    """
    first = keys[0]
    move = _Move(keys, np.asarray(up, np.float64), np.broadcast_to(distances, len(keys)))
    chords = move.strides(move.key_states)
    is_moving = chords > 1e-6
    if not is_moving.any():
        return [first] * count
    knots = np.append(0, chords[is_moving].cumsum())
    states = move.key_states[np.append(True, is_moving)]

    # The cubic's own parameter speeds up and slows down, so frames are spaced by length along it.
    legs = np.linspace(0, len(knots) - 1, _SAMPLES_PER_LEG * len(knots))
    fine = np.interp(legs, range(len(knots)), knots)
    travelled = np.append(0, move.strides(_hermite(knots, states, fine)).cumsum())
    times = np.interp(np.linspace(0, travelled[-1], count), travelled, fine)

    rotations, positions, log_zooms = move.unpack(_hermite(knots, states, times))
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = rotations.as_matrix()
    poses[:, :3, 3] = positions
    return [
        dataclasses.replace(first, world_from_camera=pose, fx=first.fx * zoom, fy=first.fy * zoom)
        for pose, zoom in zip(poses, np.exp(log_zooms).tolist(), strict=True)
    ]


class _Move:
    """Cameras as *states*, rows of numbers that can be blended: the point looked at, its distance,
    the heading, a quaternion for the pitch and roll, and the logarithm of the zoom."""

    def __init__(self, keys: Sequence[Camera], up: np.ndarray, distances: np.ndarray) -> None:
        self._scale = spread(keys)
        self._up = up / np.linalg.norm(up)
        poses = np.array([key.world_from_camera for key in keys])
        headings = np.unwrap(self._headings(poses))
        tilts = (self._turns(-headings) * Rotation.from_matrix(poses[:, :3, :3])).as_quat()
        flips = np.where((tilts[1:] * tilts[:-1]).sum(1) < 0, -1, 1)
        tilts[1:] *= flips.cumprod()[:, None]  # q and -q are one rotation: take the short way round
        targets = poses[:, :3, 3] + distances[:, None] * poses[:, :3, 2]
        log_zooms = np.log([key.fx / key.width * keys[0].width / keys[0].fx for key in keys])
        self.key_states = np.column_stack([targets, distances, headings, tilts, log_zooms])

    def _headings(self, poses: np.ndarray) -> np.ndarray:
        rights = np.cross(poses[:, :3, 2], self._up)
        is_steep = np.linalg.norm(rights, axis=1) < _LEAST_LEVEL
        rights[is_steep] = poses[is_steep, :3, 0]
        x, y, _ = upright_axes(self._up) @ rights.T
        return np.arctan2(y, x)

    def _turns(self, headings: np.ndarray) -> Rotation:
        return Rotation.from_rotvec(headings[:, None] * self._up)

    def unpack(self, states: np.ndarray) -> tuple[Rotation, np.ndarray, np.ndarray]:
        """The rotations, the positions and the logarithms of the zooms."""
        targets, distances, headings, tilts, log_zooms = np.split(states, (3, 4, 5, 9), axis=1)
        rotations = self._turns(headings[:, 0]) * Rotation.from_quat(tilts)
        return rotations, targets - distances * rotations.apply((0, 0, 1)), log_zooms[:, 0]

    def strides(self, states: np.ndarray) -> np.ndarray:
        """How much the picture changes from each state to the next."""
        if len(states) < 2:
            return np.empty(0)
        rotations, positions, log_zooms = self.unpack(states)
        turns = (rotations[1:] * rotations[:-1].inv()).magnitude()
        changes = [np.diff(positions, axis=0) / self._scale, turns, np.diff(log_zooms)]
        return np.linalg.norm(np.column_stack(changes), axis=1)


def _hermite(knots: np.ndarray, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A cubic through `values` (K, D), whose slopes are those of the parabolas through threes."""
    slopes = np.gradient(values, knots, axis=0, edge_order=2 if len(knots) > 2 else 1)
    left = np.clip(np.searchsorted(knots, times, side="right") - 1, 0, len(knots) - 2)
    span = np.diff(knots)[left, None]
    t = (times - knots[left])[:, None] / span
    bend = span * t * (1 - t) * ((1 - t) * slopes[left] - t * slopes[left + 1])
    return values[left] + t * t * (3 - 2 * t) * (values[left + 1] - values[left]) + bend
