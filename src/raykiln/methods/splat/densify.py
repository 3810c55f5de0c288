"""Pruning the splats that contribute nothing, and splitting those where the picture is wrong."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Camera
from raykiln.geometry.quaternions import axes_of
from raykiln.geometry.upright_box import UprightBox
from raykiln.ops import splat_records as at
from raykiln.optim.groups import ParameterGroup

_SHIFT = 0.7
"""Twins move apart along the longest axis, each by this many standard deviations."""
_LONGEST_FACTOR = 0.65
_OTHER_FACTOR = 0.92
_OPACITY_FACTOR = 0.85
"""These keep the two together close to their parent, so that a split hardly changes the picture."""
_MOST_CAMERAS = 32


def survivors(group: ParameterGroup, least_weight: float, saw_every_photo: bool) -> Tensor:
    """bool (N,): the splats that had a mean blend weight of so many of the fitted pixels."""
    statistics = group.extras["statistics"]
    views = statistics[:, at.VIEWS_SEEN]
    kept = statistics[:, at.WEIGHT_SEEN] > least_weight * views
    return kept if saw_every_photo else kept | (views == 0)


def split_weights(means: Tensor, subject: UprightBox | None, subject_weight: float) -> Tensor:
    if subject is None:
        return torch.ones_like(means[:, 0])
    local = (means - means.new_tensor(subject.centre)) @ means.new_tensor(subject.axes).T
    return torch.where(
        (2 * local.abs() <= means.new_tensor(subject.size)).all(1), subject_weight, 1.0
    )


def densify(
    group: ParameterGroup, kept: Tensor, weights: Tensor, count: int, random: np.random.Generator
) -> None:
    """Keep some splats, and split them towards `count`. Then clear their statistics.

    Each one's chance of a split is its entry in `weights`, times the square of its error.
    """
    errors = group.extras["statistics"][:, at.ERROR_SEEN]
    noise = torch.from_numpy(random.standard_exponential(len(kept), np.float32)).to(kept.device)
    priority = errors.square() * weights * kept / noise.clamp_min(1e-9)
    splits = max(min(count - int(kept.sum()), int((priority > 0).sum()) // 2), 0)
    copies = kept.long()
    copies[priority.topk(splits, sorted=False).indices] = 2
    # A twin lies beside its parent, so neighbours in space stay neighbours in memory.
    parents = torch.repeat_interleave(copies)
    group.select(parents)
    first_twins = (parents[1:] == parents[:-1]).nonzero()[:, 0]
    _part_twins(group.values["rows"], first_twins)
    group.extras["statistics"][:, at.VIEWS_SEEN :] = 0


def _part_twins(rows: Tensor, firsts: Tensor) -> None:
    twins = rows[firsts]
    log_scales = twins[:, at.LOG_SCALE : at.LOG_SCALE + 3]
    longest, axis = log_scales.max(1)
    numbers = torch.arange(len(twins), device=rows.device)
    shift = axes_of(twins[:, at.ROTATION : at.ROTATION + 4])[numbers, axis]
    shift *= _SHIFT * longest.exp()[:, None]
    log_scales += math.log(_OTHER_FACTOR)
    log_scales[numbers, axis] = longest + math.log(_LONGEST_FACTOR)
    twins[:, at.OPACITY_LOGIT] = (_OPACITY_FACTOR * twins[:, at.OPACITY_LOGIT].sigmoid()).logit()
    rows[firsts] = twins
    rows[firsts + 1] = twins
    rows[firsts, at.MEAN : at.MEAN + 3] -= shift
    rows[firsts + 1, at.MEAN : at.MEAN + 3] += shift


def set_least_scales(rows: Tensor, cameras: Sequence[Camera], least_pixels: float) -> None:
    """Nothing is smaller than the nearest photo can show: Mip-Splatting's limit (Yu et al. 2024).

    Smaller splats would turn to gaps and streaks when the view zooms in.
    """
    means = rows[:, at.MEAN : at.MEAN + 3].T.contiguous()
    least = torch.full_like(means[0], torch.inf)
    for camera in cameras[:: len(cameras) // _MOST_CAMERAS + 1]:
        x, y, z = means - means.new_tensor(camera.position)[:, None]
        torch.minimum(least, x.square_().addcmul_(y, y).addcmul_(z, z) / camera.fx**2, out=least)
    rows[:, at.LEAST_LOG_SCALE] = 0.5 * least.clamp_min_(1e-20).log() + math.log(least_pixels)
