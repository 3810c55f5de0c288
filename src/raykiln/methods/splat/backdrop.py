"""A far sphere of wide splats, so that a view past the edge of the photos shows no hole.

Training never draws it: the ground would lean on its colour, and stay half transparent.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.geometry.quaternions import facing
from raykiln.splats.gaussians import Splats
from raykiln.stereo.infill import Setting
from raykiln.stereo.matching import DepthMap

BACKDROP_SPLATS = 600

_NODE_STEP = 8
_BLUR = 0.15
"""In radians. Colours are averaged over about this angle, and over more where none is near."""
_SIZE = 0.75
"""Of the gap between neighbours."""
_OPACITY_LOGIT = 4.0


def backdrop(maps: Sequence[DepthMap], setting: Setting, count: int) -> Splats:
    """Each takes the colour of the farthest things that the photos show near its direction."""
    outwards = _spiral(count)
    directions, colours, weights = map(np.concatenate, zip(*map(_far_colours, maps), strict=True))
    nearness = weights / (2 - 2 * outwards @ directions.T + _BLUR**2) ** 3
    mean_colours = nearness @ colours / nearness.sum(1, keepdims=True).clip(min=1e-30)
    sh = torch.zeros(count, 1, 3)
    sh[:, 0] = torch.from_numpy(mean_colours - 0.5) / CONSTANT_TERM
    size = _SIZE * setting.radius * math.sqrt(4 * math.pi / count)
    return Splats(
        means=torch.from_numpy(setting.centre + setting.radius * outwards).float(),
        log_scales=torch.tensor([size, size, size / 10]).log().repeat(count, 1),
        rotations=facing(torch.from_numpy(outwards).float()),
        opacity_logits=torch.full((count,), _OPACITY_LOGIT),
        sh=sh,
        antialiased=True,
    )


def _spiral(count: int) -> np.ndarray:
    """(count, 3): directions spread evenly, each a golden angle round from the one before."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angles = np.arange(count) * math.pi * (3 - math.sqrt(5))
    across = np.sqrt(1 - z * z)
    return np.stack([across * np.cos(angles), across * np.sin(angles), z], 1)


def _far_colours(own: DepthMap) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some nodes' directions in the world, their colours, and weights that favour the far ones."""
    photo = own.photo
    some = np.s_[::_NODE_STEP, ::_NODE_STEP]
    directions = photo.node_rays[some].reshape(-1, 3) @ photo.camera.world_from_camera[:3, :3].T
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    inverse_depths = own.inverse_depths[some].ravel()
    is_far = inverse_depths <= np.quantile(inverse_depths, 0.3)
    weights = np.where(is_far, 1, 0.02) * photo.at_nodes(photo.shown)[some].ravel()
    return directions, photo.at_nodes(photo.colours)[some].reshape(-1, 3) / 255, weights
