"""Rotations as quaternions (..., 4), in the order w, x, y, z."""

from typing import Any

import torch
from torch import Tensor


def rotated_axes(w: Any, x: Any, y: Any, z: Any) -> tuple[tuple[Any, Any, Any], ...]:
    """Where a unit quaternion takes the three axes. Plain arithmetic, for kernels to compile."""
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )


def axes_of(rotations: Tensor) -> Tensor:
    """(..., 3, 3), whose ROWS are the rotated axes."""
    axes = rotated_axes(*rotations.unbind(-1))
    return torch.stack([torch.stack(axis, -1) for axis in axes], -2)


def facing(normals: Tensor) -> Tensor:
    """Rotations that lay the third axis along unit `normals` (..., 3), one way or the other."""
    x, y, z = torch.where(normals[..., 2:] < 0, -normals, normals).unbind(-1)
    return torch.nn.functional.normalize(torch.stack([1 + z, -y, x, 0 * z], -1), dim=-1)


def turned(rotation: Any, turn: Any) -> tuple[Any, Any, Any, Any]:
    """A quaternion after a small turn, in radians, about its own axes. Normalise the result."""
    w, x, y, z = rotation
    a, b, c = turn[0] * 0.5, turn[1] * 0.5, turn[2] * 0.5
    return (
        w - x * a - y * b - z * c,
        x + w * a + y * c - z * b,
        y + w * b + z * a - x * c,
        z + w * c + x * b - y * a,
    )
