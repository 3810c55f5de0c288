"""`CameraStack.rays` on a CPU, a ray at a time."""

import math

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import CameraStack, Rays
from raykiln.geometry.lenses import LONGEST_STEP, NEWTON_STEPS, SAFE_RADIUS, TOLERANCE, distort
from raykiln.ops.cpu.jit import array, inline, kernel
from raykiln.runtime.threads import run_ranges

_CHUNK = 2**15

_distort = inline(distort)


@inline
def _undistort(x: float, y: float, lens: tuple[float, ...]) -> tuple[float, float]:
    """`geometry.lenses.undistort`, which explains it."""
    k1, k2, k3, k4, _, _ = lens
    shrink = min(SAFE_RADIUS / math.sqrt(x * x + y * y), 1)
    u, v = x * shrink, y * shrink
    for _ in range(NEWTON_STEPS):
        seen_x, seen_y = _distort(u, v, lens)
        miss_x, miss_y = x - seen_x, y - seen_y
        if not abs(miss_x) + abs(miss_y) > TOLERANCE:
            break
        r2, step_u, step_v = u * u + v * v, -u, -v
        gain = max(1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4))), 0.1)
        slope = 2 * k1 + r2 * (4 * k2 + r2 * (6 * k3 + r2 * 8 * k4))
        growth = gain + slope * r2
        if growth > 0:
            along = slope * (u * miss_x + v * miss_y) / max(growth, 0.1)
            step_u, step_v = (miss_x - along * u) / gain, (miss_y - along * v) / gain
        shrink = min(LONGEST_STEP / math.sqrt(step_u * step_u + step_v * step_v), 1)
        u, v = u + shrink * step_u, v + shrink * step_v
    return u, v


@kernel
def _cast(
    cameras: np.ndarray,
    frames: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
) -> None:
    for ray, frame in enumerate(frames):
        row = cameras[frame]
        u, v = np.float64(x[ray] - row[14]) / row[12], np.float64(y[ray] - row[15]) / row[13]
        if row[16] or row[17] or row[18] or row[19] or row[20] or row[21]:
            u, v = _undistort(u, v, (row[16], row[17], row[18], row[19], row[20], row[21]))
        sideways = forward = 1 / math.sqrt(1 + u * u + v * v)
        if row[22]:
            angle = math.sqrt(u * u + v * v + 1e-30)
            sideways, forward = math.sin(angle) / angle, math.cos(angle)
        for axis in range(3):
            across = row[axis] * u + row[3 + axis] * v
            directions[ray, axis] = across * sideways + row[6 + axis] * forward
            origins[ray, axis] = row[9 + axis]


def cast(cameras: CameraStack, frames: Tensor, x: Tensor, y: Tensor) -> Rays:
    rays, rows = Rays(*torch.empty(2, len(frames), 3)), array(cameras.columns.T.contiguous())

    def work(start: int, stop: int) -> None:
        _cast(rows, *(array(tensor)[start:stop] for tensor in (frames, x, y, *rays)))

    run_ranges(work, len(frames), _CHUNK)
    return rays
