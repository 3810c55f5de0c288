"""Which way is up, from how the cameras were held.

People tilt a camera but seldom roll it, so its right axis stays level and up is square to all the
right axes. But ARKit and ARCore apps store the sensor's landscape picture however the phone is
held. In a phone held upright, it is then the camera's down axis that stays level.
"""

from collections.abc import Sequence

import numpy as np

from raykiln.geometry.bounds import Vector, as_vector
from raykiln.geometry.camera import Camera

_SNAP_DEGREES = 1
_FEWEST_CAMERAS = 6
"""Fewer axes than this can lie in a plane by chance."""
_MAX_CAMERAS = 256
_CANDIDATES = 2000
_CLEARLY_FLATTER = 4
_FLAT = 2e-4
_FANNED = 0.08
"""Mean squares of the sine of an angle: about 1° off a plane, and about 16° off a line."""


def find_up(cameras: Sequence[Camera]) -> Vector:
    rotations = np.stack([camera.world_from_camera[:3, :3] for camera in cameras])
    right, down, forward = rotations.transpose(2, 0, 1)
    up = _up_of_rolled(*(axes[:: len(axes) // _MAX_CAMERAS + 1] for axes in (right, down, forward)))
    if up is None:
        up = _up_of_level(right, down, forward)
    is_near_axis = abs(up).max() > np.cos(np.radians(_SNAP_DEGREES))
    return as_vector(up.round() + 0.0 if is_near_axis else up)  # adding 0.0 turns -0.0 into 0.0


def _up_of_level(right: np.ndarray, down: np.ndarray, forward: np.ndarray) -> np.ndarray:
    # Where the right axes leave it open, the pictures' own up decides; or, for cameras that all
    # look straight down, their backs.
    hints = -down.mean(0), -forward.mean(0), np.array([0.0, 0.0, 1.0])
    hint = next(hint for hint in hints if np.linalg.norm(hint) > 0.2)
    up = np.linalg.solve(right.T @ right / len(right) + 0.01 * np.eye(3), hint)
    return up / np.linalg.norm(up)


def _up_of_rolled(right: np.ndarray, down: np.ndarray, forward: np.ndarray) -> np.ndarray | None:
    """Up, if some or all of the cameras are clearly rolled by a quarter turn."""
    if len(right) < _FEWEST_CAMERAS:
        return None
    right_spread, _ = _spread(right)
    # A level walk round a subject keeps the right axes on one line, and so in many planes.
    is_level_walk = np.linalg.norm(right.mean(0)) > 0.95 and np.linalg.norm(down.mean(0)) < 0.85
    up = right.mean(0) if is_level_walk else _best_candidate(right, down)
    for _ in range(3):
        rolled = np.abs(down @ up) < np.abs(right @ up)
        spread, up = _spread(np.where(rolled[:, None], down, right))
    is_flatter = right_spread[0] > _CLEARLY_FLATTER * spread[0] + _FLAT
    # Both axes of a camera are square to its own line of sight, which proves nothing.
    looks_along = np.abs(forward @ up).mean() > 0.9
    # Nor do axes that all point one way: they lie in many planes.
    commoner_spread, _ = _spread(down[rolled] if rolled.mean() > 0.5 else right[~rolled])
    is_fanned = commoner_spread[1] > _FANNED
    if rolled.any() and is_fanned and not looks_along and (is_flatter or is_level_walk):
        return up * _sign(up, right, down, forward, rolled)
    return None


def _spread(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes' mean squares along their principal directions, least first; and the least's."""
    values, vectors = np.linalg.eigh(axes.T @ axes / len(axes))
    return values, vectors[:, 0]


def _best_candidate(right: np.ndarray, down: np.ndarray) -> np.ndarray:
    """The direction to which one of each camera's two axes is most nearly square."""
    height = (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES
    angle = np.arange(_CANDIDATES) * np.pi * (3 - np.sqrt(5))  # a Fibonacci hemisphere
    radius = np.sqrt(1 - height**2)
    candidates = np.stack([radius * np.cos(angle), radius * np.sin(angle), height])
    costs = np.minimum((right @ candidates) ** 2, (down @ candidates) ** 2).mean(0)
    return candidates[:, costs.argmin()]


def _sign(
    up: np.ndarray, right: np.ndarray, down: np.ndarray, forward: np.ndarray, rolled: np.ndarray
) -> float:
    """A phone may be rolled either way, so the sign is put to a weighted vote."""
    pictures_up = -(down[~rolled] @ up).sum() / len(down)
    right_is_floor = -np.sign((right[rolled] @ up).sum())  # as phones' sensors are mounted
    pitch = (forward @ up).mean()
    looking_down = -np.sign(pitch) if abs(pitch) > 0.05 else 0
    world_axis = sum(np.sign(part) for part in up[1:] if abs(part) > 0.98)  # +y or +z, by custom
    votes = 30 * pictures_up + 1.5 * looking_down + right_is_floor + 1.2 * world_axis
    return 1.0 if votes >= 0 else -1.0
