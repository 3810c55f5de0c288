"""`CameraStack.rays` on a CPU, a ray at a time."""

import math

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import CAMERA_RECORD, CameraStack, Rays
from raykiln.geometry.lenses import (
    LEAST_DIVISOR,
    LONGEST_STEP,
    NEWTON_STEPS,
    SAFE_RADIUS,
    TOLERANCE,
    distort,
    radial_gain,
)
from raykiln.ops.cpu.jit import array, inline, kernel
from raykiln.runtime.threads import run_ranges

_RAYS_PER_TASK = 2**15

_distort = inline(distort)
_radial_gain = inline(radial_gain)


@inline
def _undistort(x: float, y: float, coefficients: np.ndarray) -> tuple[float, float]:
    """`geometry.lenses.undistort`, which explains it."""
    shrink = min(SAFE_RADIUS / math.sqrt(x * x + y * y), 1)
    u, v = x * shrink, y * shrink
    for _ in range(NEWTON_STEPS):
        landed_x, landed_y = _distort(u, v, coefficients)
        error_x = x - landed_x
        error_y = y - landed_y
        if not abs(error_x) + abs(error_y) > TOLERANCE:
            break
        r2 = u * u + v * v
        gain, derivative = _radial_gain(r2, coefficients)
        gain = max(gain, LEAST_DIVISOR)
        growth = gain + derivative * r2
        step_u = -u
        step_v = -v
        if growth > 0:
            along = derivative * (u * error_x + v * error_y) / max(growth, LEAST_DIVISOR)
            step_u = (error_x - along * u) / gain
            step_v = (error_y - along * v) / gain
        shrink = min(LONGEST_STEP / math.sqrt(step_u * step_u + step_v * step_v), 1)
        u, v = u + shrink * step_u, v + shrink * step_v
    return u, v


@kernel
def _cast(cameras: np.ndarray, frames: np.ndarray, x: np.ndarray, y: np.ndarray, out: Rays) -> None:
    """`cameras` holds a CAMERA_RECORD for each frame."""
    for ray, frame in enumerate(frames):
        camera = cameras[frame]
        u = np.float64(x[ray] - camera.cx) / camera.fx
        v = np.float64(y[ray] - camera.cy) / camera.fy
        if camera.distorts:
            u, v = _undistort(u, v, camera.coefficients)
        sideways = forward = 1 / math.sqrt(1 + u * u + v * v)
        if camera.fisheye:
            angle = math.sqrt(u * u + v * v + 1e-30)
            sideways = math.sin(angle) / angle
            forward = math.cos(angle)
        for axis in range(3):
            across = camera.right[axis] * u + camera.down[axis] * v
            out.directions[ray, axis] = across * sideways + camera.forward[axis] * forward
            out.origins[ray, axis] = camera.position[axis]


def cast(cameras: CameraStack, frames: Tensor, x: Tensor, y: Tensor) -> Rays:
    rays = Rays(*torch.empty(2, len(frames), 3))
    records = array(cameras.columns.T.contiguous()).reshape(-1).view(CAMERA_RECORD)

    def work(start: int, stop: int) -> None:
        part = slice(start, stop)
        out = Rays._make(array(tensor)[part] for tensor in rays)
        _cast(records, array(frames)[part], array(x)[part], array(y)[part], out)

    run_ranges(work, len(frames), _RAYS_PER_TASK)
    return rays
