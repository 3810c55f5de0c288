"""Random splat scenes, and ways to compare two that do not depend on order or on signs."""

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.protocols import SceneInfo
from raykiln.splats.gaussians import Splats, SplatScene

CENTRE = np.array([3.0, -2.0, 1.0])
UP = (0.6, 0.0, 0.8)


def random_scene(count=300, degree=3, seed=0, antialiased=True, cameras=30):
    """Splats in a box about CENTRE, in a tilted world, with a ring of cameras round them."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return 2 * torch.rand(count, *shape, generator=generator) - 1

    sh = 0.3 * uniform((degree + 1) ** 2, 3)
    sh[:, 0] *= 5
    means = uniform(3) + torch.from_numpy(CENTRE).float()
    splats = Splats(means, uniform(3) - 4, normalize(uniform(4)), 3 * uniform(), sh, antialiased)
    east = np.cross(UP, (0, 1, 0))
    ring = [
        4 * (np.cos(angle) * east + (0, np.sin(angle), 0)) + UP + CENTRE
        for angle in np.linspace(0, 2 * np.pi, cameras, endpoint=False)
    ]
    seen = tuple(Camera.looking_at(position, CENTRE, UP, (48, 32), 60) for position in ring)
    return SplatScene(splats, SceneInfo(Bounds.around(CENTRE, 1.0), UP, seen, "/home/me/photos"))


def from_gsply(data):
    arrays = data.means, data.scales, data.quats, data.opacities
    means, log_scales, rotations, logits = (torch.tensor(np.array(array)) for array in arrays)
    sh = torch.tensor(np.array(data.sh0))[:, None]
    if data.shN is not None and data.shN.size:
        sh = torch.cat([sh, torch.tensor(np.array(data.shN))], dim=1)
    return Splats(means, log_scales, normalize(rotations), logits, sh)


def largest_errors(found, expected, same_order=False):
    """Of position, log scale, rotation in degrees, opacity and harmonics."""
    assert len(found) == len(expected)
    if not same_order:
        _, nearest = KDTree(found.means.numpy()).query(expected.means.numpy())
        found = found.select(torch.from_numpy(nearest))
    first, second = (
        Rotation.from_quat(splats.rotations.roll(-1, 1).numpy()) for splats in (found, expected)
    )
    terms = found.sh.shape[1]
    differences = [
        found.means - expected.means,
        found.log_scales - expected.log_scales,
        np.degrees((first * second.inv()).magnitude()),
        found.opacity_logits.sigmoid() - expected.opacity_logits.sigmoid(),
        found.sh - expected.sh[:, :terms],
    ]
    return np.array([float(abs(difference).max()) for difference in differences])
