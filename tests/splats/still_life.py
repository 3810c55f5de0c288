"""Splats of a ball on a floor, in a tilted world, with a ring of cameras round them."""

import numpy as np
import torch

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import upright_axes
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import choose_compute
from raykiln.splats.gaussians import Splats, SplatScene
from raykiln.splats.renderer import SplatRenderer

UP = (0.6, 0.0, 0.8)
AXES = upright_axes(UP)
BALL_CENTRE = np.array([0.5, 1.0, -0.5])
BALL_RADIUS = 0.6
BALL_SPLATS = 1500
"""They come first."""


def directions(count):
    """Evenly over the sphere."""
    z = np.linspace(-1, 1, count + 2)[1:-1]
    angles = 2.39996 * np.arange(count)
    return np.column_stack([*(np.sqrt(1 - z * z) * (np.cos(angles), np.sin(angles))), z])


def still_life(hidden=0, floater=None):
    """`hidden` more splats lie inside the ball. `floater` is the place of a large, hazy one."""
    x, y = np.mgrid[-3:3:60j, -3:3:60j].reshape(2, -1)
    floor = np.column_stack([x, y, np.full(len(x), -BALL_RADIUS - 0.01)])
    parts = [
        (BALL_RADIUS * directions(BALL_SPLATS), (0.04, 0.04, 0.04)),
        (floor, (0.07, 0.07, 0.07)),
        (0.5 * BALL_RADIUS * directions(hidden), (0.04, 0.04, 0.04)),
    ]
    if floater is not None:
        parts.append(((floater - BALL_CENTRE)[None] @ AXES.T, (0.1, 0.1, 0.1)))
    local = np.vstack([points for points, _ in parts])
    scales = np.vstack([np.tile(scale, (len(points), 1)) for points, scale in parts])
    sh = torch.zeros(len(local), 4, 3)
    sh[:, 0] = torch.from_numpy(np.sin(3 * local))
    sh[:, 1:] = 0.1 * torch.eye(3)
    splats = Splats(
        means=torch.from_numpy(local @ AXES + BALL_CENTRE).float(),
        log_scales=torch.from_numpy(scales).float().log(),
        rotations=torch.tensor([1.0, 0, 0, 0]).repeat(len(local), 1),
        opacity_logits=torch.full((len(local),), 3.0),
        sh=sh,
    )
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    eyes = np.column_stack([3 * np.cos(angles), 3 * np.sin(angles), np.full(12, 1.8)]) @ AXES
    cameras = [Camera.looking_at(BALL_CENTRE + eye, BALL_CENTRE, UP, (64, 48), 50) for eye in eyes]
    bounds = Bounds.around(BALL_CENTRE, 2.0, unbounded=True)
    return SplatScene(splats, SceneInfo(bounds, UP, tuple(cameras)))


def model_of(scene):
    return SplatRenderer(scene, choose_compute("cpu", "auto"))
