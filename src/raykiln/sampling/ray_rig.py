"""How rays go through the camera rig, and how their gradients come back to it."""

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.fused import BY_DIRECTION, BY_LOG_GAIN, BY_ORIGIN, Batch
from raykiln.runtime.ranks import Ranks
from raykiln.sampling.rig import Rates, Rig, Schedule

SCHEDULE = Schedule(
    first=Rates(pose=0.3, subtle=0.05, log_focal=2e-3, log_gain=0.03),
    last=Rates(pose=0.01, subtle=2.0, log_focal=1e-4, log_gain=0.001),
)
_BLURRED_STEPS = 200
"""After fewer steps than this, a field is too blurred to improve on poses that were mended."""


def without_gains(batch: Batch, rig: Rig) -> Batch:
    """The rays' colours as the scene has them, with each photo's gains divided out."""
    gains = batch.targets.new_tensor(rig.gains).index_select(0, batch.frames)
    return batch._replace(targets=batch.targets / gains, backgrounds=batch.backgrounds / gains)


def step_rig(
    rig: Rig, batch: Batch, by_ray: Tensor, steps_per_round: int, fraction: float, ranks: Ranks
) -> None:
    """`by_ray` is `Gradients.by_ray` for the batch."""
    schedule = SCHEDULE._replace(patience=_BLURRED_STEPS // steps_per_round)
    rig.step(photo_gradients(rig, batch, by_ray), schedule, fraction, ranks)


def photo_gradients(rig: Rig, batch: Batch, by_ray: Tensor) -> Tensor:
    """(N, 10), on the host. Rays are summed in the world, and only the sums go into camera axes.

    A turn and a zoom are both linear maps of a ray's direction d. So with g the part of its
    gradient that is across d, their gradients are parts of the one matrix Σ d gᵀ. For the zoom that
    is exact in a pinhole; in another lens, it weighs the rim's rays a little differently.
    """
    by_ray = by_ray.T.contiguous()
    directions = batch.rays.directions.T.contiguous()
    across = by_ray[BY_DIRECTION] - directions * (directions * by_ray[BY_DIRECTION]).sum(0)
    outer = (directions[:, None] * across).flatten(0, 1)
    terms = torch.cat([by_ray[BY_ORIGIN], outer, by_ray[BY_LOG_GAIN]])
    photos = batch.frames.long().expand_as(terms)
    sums = terms.new_zeros(len(terms), len(rig.given)).scatter_add_(1, photos, terms)
    by_origin, outer, by_gain = sums.cpu().double().split([3, 9, 3])

    poses = np.stack([camera.world_from_camera[:3, :3] for camera in rig.cameras])
    axes = torch.from_numpy(poses)
    by_move = torch.einsum("nij,in->jn", axes, by_origin)
    outer = (axes.mT @ outer.T.view(-1, 3, 3) @ axes).permute(1, 2, 0)
    by_turn = (outer - outer.transpose(0, 1))[[1, 2, 0], [2, 0, 1]]
    return torch.cat([by_move, by_turn, outer[2, 2:], by_gain]).T
