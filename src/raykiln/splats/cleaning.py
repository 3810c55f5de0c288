"""Telling the splats that belong in an export from those that do not."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from raykiln.geometry import paths
from raykiln.geometry.upright_box import UprightBox
from raykiln.splats.gaussians import Splats
from raykiln.splats.renderer import SplatRenderer
from raykiln.splats.sight import Sight

_DEPTH_CAMERAS = 24
_DEPTH_PIXELS = 64 * 64
_NEAR_QUANTILE = 0.01
_CLEAR_FRACTION = 0.6
_FEWEST_VIEWS = 1.5
_LARGEST_SPLAT = 0.08
_LOW = 0.06
"""Both are fractions of the longest side of the subject's box."""


def floaters(model: SplatRenderer, sight: Sight) -> Tensor:
    """bool (N,): splats that hang near a camera, where too few photos can vouch for them."""
    cameras = model.scene_info.cameras
    eyes = KDTree([camera.position for camera in cameras])
    distances, _ = eyes.query(model.scene.splats.means.cpu().numpy())
    is_near = torch.from_numpy(distances < _CLEAR_FRACTION * _usual_clearance(model))
    return is_near & (sight.views < _FEWEST_VIEWS)


def _usual_clearance(model: SplatRenderer) -> float:
    """How far a typical photo was taken from the nearest thing that it shows."""
    clearances = []
    for camera in paths.thumbnails(model.scene_info.cameras, _DEPTH_CAMERAS, _DEPTH_PIXELS):
        picture = model.render(camera)
        if len(depths := picture.depth[picture.opacity > 0.5]):
            clearances.append(np.quantile(depths, _NEAR_QUANTILE))
    return float(np.median(clearances)) if clearances else 0.0


def of_subject(splats: Splats, subject: UprightBox) -> Tensor:
    """bool (N,): the splats of the subject itself."""
    means = splats.means.cpu().numpy()
    longest = max(subject.size)
    is_kept = subject.above_ground().contains(means)
    is_kept &= splats.log_scales.amax(1).exp().cpu().numpy() < _LARGEST_SPLAT * longest
    if subject.on_ground:
        # The pile of a carpet and the haze of a shadow are low, and have nothing close above them.
        heights = (means - subject.centre) @ subject.axes[2] + subject.size[2] / 2
        is_low = is_kept & (heights < _LOW * min(longest, 2 * subject.size[2]))
        is_solid = splats.opacity_logits.cpu().numpy() > 0
        gaps, _ = KDTree(means[is_kept & ~is_low & is_solid]).query(means[is_low])
        is_kept[is_low] = gaps < _LOW * longest
    return torch.from_numpy(is_kept)
