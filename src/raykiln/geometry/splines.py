"""A smooth camera move through keyframes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from raykiln.geometry.camera import Camera


def quaternion_of(rotation: np.ndarray) -> np.ndarray:
    """(w, x, y, z), of either sign."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation
    # This is 4qqᵀ. Its row with the largest diagonal is the best conditioned.
    outer = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    row = outer[outer.diagonal().argmax()]
    return row / np.linalg.norm(row)


def rotation_of(quaternion: np.ndarray) -> np.ndarray:
    w, x, y, z = quaternion / np.linalg.norm(quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def spread(cameras: Sequence[Camera]) -> float:
    """The length that counts as much as a turn of one radian: how far the cameras lie apart."""
    positions = np.array([camera.position for camera in cameras])
    return float(np.linalg.norm(positions - positions.mean(0), axis=1).max()) or 1.0


def _hermite(knots: np.ndarray, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A cubic through `values` (K, D), whose slopes are those of the parabolas through threes."""
    slopes = np.gradient(values, knots, axis=0, edge_order=2 if len(knots) > 2 else 1)
    left = np.clip(np.searchsorted(knots, times, side="right") - 1, 0, len(knots) - 2)
    span = np.diff(knots)[left, None]
    t = (times - knots[left])[:, None] / span
    bend = span * t * (1 - t) * ((1 - t) * slopes[left] - t * slopes[left + 1])
    return values[left] + t * t * (3 - 2 * t) * (values[left + 1] - values[left]) + bend


def interpolate(keys: Sequence[Camera], count: int) -> list[Camera]:
    """`count` cameras from the first key to the last, through the others, at a steady pace.

    Position, rotation and zoom move. The size and the lens are the first key's.
    """
    first, scale = keys[0], spread(keys)
    turns = np.array([quaternion_of(key.world_from_camera[:3, :3]) for key in keys])
    flips = np.where((turns[1:] * turns[:-1]).sum(1) < 0, -1, 1)
    turns[1:] *= flips.cumprod()[:, None]  # q and -q are one rotation: take the short way round
    moves = np.array([key.position - first.position for key in keys]) / scale
    zooms = np.log([key.fx / key.width * first.width / first.fx for key in keys])
    states = np.column_stack([moves, 2 * turns, zooms])

    chords = np.linalg.norm(np.diff(states, axis=0), axis=1)
    moving = chords > 1e-6
    if not moving.any():
        return [first] * count
    knots, states = np.append(0, chords[moving].cumsum()), states[np.append(True, moving)]

    # The cubic's own parameter speeds up and slows down, so frames are spaced by length along it.
    fine = np.interp(np.linspace(0, len(knots) - 1, 32 * len(knots)), range(len(knots)), knots)
    strides = np.linalg.norm(np.diff(_hermite(knots, states, fine), axis=0), axis=1)
    travelled = np.append(0, strides.cumsum())
    times = np.interp(np.linspace(0, travelled[-1], count), travelled, fine)

    cameras = []
    for state in _hermite(knots, states, times):
        pose, zoom = np.eye(4), float(np.exp(state[7]))
        pose[:3, :3], pose[:3, 3] = rotation_of(state[3:7]), first.position + scale * state[:3]
        fx, fy = first.fx * zoom, first.fy * zoom
        cameras.append(dataclasses.replace(first, world_from_camera=pose, fx=fx, fy=fy))
    return cameras
