"""Lens distortion, between the image plane (x, y) = ((i - cx) / fx, (j - cy) / fy) and directions.

Coefficients are k1, k2, k3, k4, p1, p2 along the first axis, and broadcast against x and y.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

NEWTON_STEPS = 16
TOLERANCE = 1e-6
SAFE_RADIUS = 0.7
LONGEST_STEP = 0.3


@dataclass(frozen=True)
class Lens:
    """OpenCV's model, or with `fisheye` its equidistant one. All zeros is a pinhole."""

    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    fisheye: bool = False

    @property
    def coefficients(self) -> tuple[float, ...]:
        return self.k1, self.k2, self.k3, self.k4, self.p1, self.p2


def distort(x: Tensor, y: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    k1, k2, k3, k4, p1, p2 = coefficients
    r2 = x * x + y * y
    gain = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4))) + 2 * (p1 * y + p2 * x)
    return x * gain + p2 * r2, y * gain + p1 * r2


def undistort(x: Tensor, y: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """Invert `distort` by Newton's method on the radial part, which dominates.

    A strong lens folds back on itself. Short steps from near the centre find the point inside the
    fold. Beyond the rim, where no point lands, they stay near the fold.
    """
    k1, k2, k3, k4, _, _ = coefficients
    shrink = (SAFE_RADIUS * torch.rsqrt(x * x + y * y)).clamp_max(1)
    u, v = x * shrink, y * shrink
    for _ in range(NEWTON_STEPS):
        seen_x, seen_y = distort(u, v, coefficients)
        miss_x, miss_y = x - seen_x, y - seen_y
        if not (miss_x.abs() + miss_y.abs() > TOLERANCE).any():
            break
        r2 = u * u + v * v
        gain = (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))).clamp_min(0.1)
        slope = 2 * k1 + r2 * (4 * k2 + r2 * (6 * k3 + r2 * 8 * k4))
        # The Jacobian is gain·I + slope·ppᵀ. Past the fold it leads astray, so step back.
        growth = gain + slope * r2
        along = slope * (u * miss_x + v * miss_y) / growth.clamp_min(0.1)
        step_u = torch.where(growth > 0, (miss_x - along * u) / gain, -u)
        step_v = torch.where(growth > 0, (miss_y - along * v) / gain, -v)
        shrink = (LONGEST_STEP * torch.rsqrt(step_u * step_u + step_v * step_v)).clamp_max(1)
        u, v = u + shrink * step_u, v + shrink * step_v
    return u, v


def plane_to_direction(
    x: Tensor, y: Tensor, coefficients: Tensor, fisheye: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The unit direction, in camera axes, that lands on (x, y)."""
    if coefficients.any():
        x, y = undistort(x, y, coefficients)
    r2 = x * x + y * y
    sideways = forward = torch.rsqrt(1 + r2)
    if fisheye.any():
        angle = r2.sqrt()
        sideways = torch.where(fisheye, torch.sinc(angle / torch.pi), sideways)
        forward = torch.where(fisheye, angle.cos(), forward)
    return x * sideways, y * sideways, forward


def direction_to_plane(directions: Tensor, lens: Lens) -> tuple[Tensor, Tensor]:
    """Where directions (N, 3) in camera axes land. NaN for those that the lens cannot see."""
    x, y, z = directions.unbind(-1)
    if lens.fisheye:
        radius = torch.hypot(x, y).clamp_min(1e-12)
        scale = torch.atan2(radius, z) / radius
    else:
        scale = torch.where(z > 0, 1 / z, torch.nan)
    x, y = x * scale, y * scale
    if not any(lens.coefficients):
        return x, y
    # Far off axis the polynomial folds back into the picture.
    x = torch.where(x * x + y * y < _fold_radius_squared(lens), x, torch.nan)
    return distort(x, y, directions.new_tensor(lens.coefficients))


def _fold_radius_squared(lens: Lens) -> float:
    r2 = torch.linspace(0, 5, 500) ** 2
    slope = 1 + r2 * (3 * lens.k1 + r2 * (5 * lens.k2 + r2 * (7 * lens.k3 + r2 * 9 * lens.k4)))
    return float(torch.where(slope > 0, r2[-1], r2).min())
