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
_NEAR_QUANTILE = 0.1
_CLEAR_FRACTION = 0.6
_FEWEST_VIEWS = 2.5


def floaters(model: SplatRenderer, sight: Sight) -> Tensor:
    """bool (N,): splats that hang near a camera, where too few photos can vouch for them."""
    cameras = model.scene_info.cameras
    eyes = KDTree([camera.position for camera in cameras])
    distances, _ = eyes.query(model.scene.splats.means.cpu().numpy())
    is_near = torch.from_numpy(distances < _CLEAR_FRACTION * _usual_clearance(model))
    return is_near & (sight.views < _FEWEST_VIEWS)


def _usual_clearance(model: SplatRenderer) -> float:
    """How far a typical photo was taken from the nearer parts of what it shows."""
    clearances = []
    for camera in paths.thumbnails(model.scene_info.cameras, _DEPTH_CAMERAS, _DEPTH_PIXELS):
        picture = model.render(camera)
        if len(depths := picture.depth[picture.opacity > 0.5]):
            clearances.append(np.quantile(depths, _NEAR_QUANTILE))
    return float(np.median(clearances)) if clearances else 0.0


def of_subject(splats: Splats, subject: UprightBox) -> Tensor:
    """bool (N,): the splats of the subject itself."""
    return torch.from_numpy(subject.above_ground().contains(splats.means.cpu().numpy()))
