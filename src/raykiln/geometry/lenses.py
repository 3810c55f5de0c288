"""Lens distortion, between the image plane (x, y) = ((i - cx) / fx, (j - cy) / fy) and directions.

The model is OpenCV's (Brown 1966, with a rational radial term). A point at radius r is scaled by

    gain = (1 + k1 r² + k2 r⁴ + k3 r⁶ + k4 r⁸) / (1 + d1 r² + d2 r⁴ + d3 r⁶)

and shifted by the tangential terms p1 and p2. In a fisheye lens (Kannala and Brandt 2006), r is
the angle from the axis. Coefficients are k1, k2, k3, k4, p1, p2, d1, d2, d3 along the first axis,
and broadcast against x and y.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

COEFFICIENT_COUNT = 9

NEWTON_STEPS = 16
TOLERANCE = 1e-6
SAFE_RADIUS = 0.7
"""Newton's method starts no farther out than this, which is inside any real lens's fold."""
LONGEST_STEP = 0.3
LEAST_DIVISOR = 0.1


@dataclass(frozen=True)
class Lens:
    """All zeros is a pinhole."""

    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    fisheye: bool = False
    d1: float = 0.0
    d2: float = 0.0
    d3: float = 0.0
    """The divisor's terms, which OpenCV's rational model calls k4, k5 and k6."""

    @property
    def coefficients(self) -> tuple[float, ...]:
        return self.k1, self.k2, self.k3, self.k4, self.p1, self.p2, self.d1, self.d2, self.d3

    @property
    def is_rational(self) -> bool:
        return bool(self.d1 or self.d2 or self.d3)


# Kernels compile the next two functions too, so they hold nothing but arithmetic.


def distort(x: Tensor, y: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    k1, k2, k3, k4, p1, p2, d1, d2, d3 = coefficients
    r2 = x * x + y * y
    dividend = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
    divisor = 1 + r2 * (d1 + r2 * (d2 + r2 * d3))
    gain = dividend / divisor + 2 * (p1 * y + p2 * x)
    return x * gain + p2 * r2, y * gain + p1 * r2


def radial_gain(r2: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """The gain at the squared radius r2, and its derivative by r divided by r."""
    k1, k2, k3, k4, _, _, d1, d2, d3 = coefficients
    divisor = 1 + r2 * (d1 + r2 * (d2 + r2 * d3))
    gain = (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))) / divisor
    dividend_derivative = 2 * k1 + r2 * (4 * k2 + r2 * (6 * k3 + r2 * 8 * k4))
    divisor_derivative = 2 * d1 + r2 * (4 * d2 + r2 * 6 * d3)
    return gain, (dividend_derivative - gain * divisor_derivative) / divisor


def undistort(x: Tensor, y: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """Invert `distort` by Newton's method on the radial part, which dominates.

    A strong lens folds back on itself. Short steps from near the centre find the point inside the
    fold. Beyond the rim, where no point lands, they stay near the fold.
    """
    shrink = (SAFE_RADIUS * torch.rsqrt(x * x + y * y)).clamp_max(1)
    u, v = x * shrink, y * shrink
    for _ in range(NEWTON_STEPS):
        landed_x, landed_y = distort(u, v, coefficients)
        error_x = x - landed_x
        error_y = y - landed_y
        if not (error_x.abs() + error_y.abs() > TOLERANCE).any():
            break
        r2 = u * u + v * v
        gain, derivative = radial_gain(r2, coefficients)
        gain = gain.clamp_min(LEAST_DIVISOR)
        # The Jacobian is gain·I + derivative·ppᵀ. Past the fold it leads astray, so step back.
        growth = gain + derivative * r2
        along = derivative * (u * error_x + v * error_y) / growth.clamp_min(LEAST_DIVISOR)
        step_u = torch.where(growth > 0, (error_x - along * u) / gain, -u)
        step_v = torch.where(growth > 0, (error_y - along * v) / gain, -v)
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
    x = torch.where(x * x + y * y < fold_radius_squared(lens), x, torch.nan)
    return distort(x, y, directions.new_tensor(lens.coefficients))


def fold_radius_squared(lens: Lens) -> float:
    """Past this undistorted radius, the lens's formula folds back into the picture."""
    r2 = torch.linspace(0, 5, 500) ** 2
    gain, derivative = radial_gain(r2, torch.tensor(lens.coefficients, dtype=r2.dtype))
    # The gain changes sign where the divisor does.
    grows = (gain + derivative * r2 > 0) & (gain > 0)
    return float(torch.where(grows, r2[-1], r2).min())
