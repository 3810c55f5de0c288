"""Moving splats rigidly, which turns their shapes and their view-dependent colours too."""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from raykiln.geometry.harmonics import sh_basis
from raykiln.geometry.placement import Placement
from raykiln.geometry.splines import quaternion_of
from raykiln.splats.gaussians import Splats


def moved(splats: Splats, new_from_old: np.ndarray) -> Splats:
    """The splats in other coordinates. `new_from_old` is (4, 4) and rigid."""
    if np.array_equal(new_from_old, np.eye(4)):
        return splats
    rotation = new_from_old[:3, :3]
    matrix = torch.from_numpy(new_from_old)
    means = splats.means.double() @ matrix[:3, :3].T + matrix[:3, 3]
    return dataclasses.replace(
        splats,
        means=means.float(),
        rotations=splats.rotations @ _left_product(quaternion_of(rotation)).T,
        sh=sh_rotation(rotation, splats.sh.shape[1]) @ splats.sh,
    )


def placed(splats: Splats, placement: Placement) -> Splats:
    """From model space to the data set's world."""
    means = torch.from_numpy(placement.to_world(splats.means.cpu().numpy())).to(splats.means)
    log_scales = splats.log_scales + math.log(placement.unit)
    return dataclasses.replace(splats, means=means, log_scales=log_scales)


def sh_rotation(rotation: np.ndarray, terms: int) -> Tensor:
    """(terms, terms): turns coefficients, so that along `rotation` × d they show what d did.

    A rotation mixes each degree's terms only with each other, so a fit on enough directions
    is exact.
    """
    generator = torch.Generator().manual_seed(0)
    directions = normalize(torch.randn(4 * terms, 3, generator=generator, dtype=torch.float64))
    turned = directions @ torch.from_numpy(rotation).T
    return (torch.linalg.pinv(sh_basis(turned, terms)) @ sh_basis(directions, terms)).float()


def _left_product(quaternion: np.ndarray) -> Tensor:
    """The matrix that multiplies a quaternion (w, x, y, z) by this one, from the left."""
    w, x, y, z = quaternion
    rows = [[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]
    return torch.tensor(rows, dtype=torch.float32)
