"""Checks a camera-to-world matrix from a file or a program, and makes it rigid."""

from typing import Any

import numpy as np

from raykiln.errors import RaykilnError

_MAX_COORDINATE = 1e12
_MAX_SKEW = 0.05
_ROUNDING = 1e-5
"""How far from orthonormal a rotation may be that went through float32."""


def rigid_pose(matrix: Any, source: str) -> np.ndarray:
    """A rigid (4, 4) matrix from a 3×4 or 4×4 one whose rotation may be scaled or rounded.

    `source` says where the matrix came from, for messages.
    """
    try:
        given = np.asarray(matrix, np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        given = np.empty(0)
    if given.shape not in ((3, 4), (4, 4), (12,), (16,)):
        raise RaykilnError(f"{source}: the pose must be a 3×4 or 4×4 matrix of numbers.")
    given = given.reshape(-1, 4)
    if not (np.abs(given) < _MAX_COORDINATE).all():
        raise RaykilnError(f"{source}: the pose holds a value that is not finite, or is absurd.")
    if (np.abs(given[3:, :3]) > 1e-4).any():
        raise RaykilnError(f"{source}: the pose's last row is not 0 0 0 1. Is it transposed?")
    axes = given[:3, :3] / np.maximum(np.linalg.norm(given[:3, :3], axis=0), 1e-30)
    left, stretch, right = np.linalg.svd(axes)
    if np.abs(stretch - 1).max() > _MAX_SKEW:
        raise RaykilnError(f"{source}: the pose is not a rotation: its axes are not square.")
    if np.linalg.det(axes) < 0:
        raise RaykilnError(f"{source}: the pose is mirrored: one of its axes has the wrong sign.")
    pose = np.eye(4)
    pose[:3, :3] = left @ right
    pose[:3, 3] = given[:3, 3]
    return pose


def is_rigid(matrix: Any) -> bool:
    """Whether this is already a float64 (4, 4) array that `rigid_pose` would leave as it is."""
    if not isinstance(matrix, np.ndarray) or matrix.shape != (4, 4) or matrix.dtype != np.float64:
        return False
    axes = matrix[:3, :3]
    return bool(
        np.abs(matrix).max() < _MAX_COORDINATE
        and matrix[3].tolist() == [0, 0, 0, 1]
        and np.abs(axes.T @ axes - np.eye(3)).max() < _ROUNDING
        and np.linalg.det(axes) > 0
    )
