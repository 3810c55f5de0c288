"""A few large splats that stand in for a scene while it is on its way to the browser."""

import dataclasses

import torch

from raykiln.splats.formats import encode_splats
from raykiln.splats.gaussians import SplatScene

SUFFIX = ".compressed.ply"
_SPLAT_BYTES = 16
_FRACTION = 0.035
"""Of the whole scene's bytes."""
_FEWEST_SPLATS = 3000
_MOST_SPLATS = 60_000


def coarse_file(scene: SplatScene, whole_bytes: int) -> bytes | None:
    """None for a scene that is small enough to wait for."""
    count = min(int(_FRACTION * whole_bytes / _SPLAT_BYTES), _MOST_SPLATS, len(scene.splats) // 4)
    return encode_splats(thinned(scene, count), SUFFIX) if count >= _FEWEST_SPLATS else None


def thinned(scene: SplatScene, count: int) -> SplatScene:
    """About `count` splats, drawn by apparent area, and enlarged to cover what all of them did."""
    splats = scene.splats
    bounds = scene.scene_info.bounds
    distances = bounds.to_local(splats.means).norm(dim=1).clamp_min(1)
    log_sizes = splats.log_scales.amax(1).double() - distances.log()
    areas = (2 * log_sizes).exp() * splats.opacity_logits.sigmoid()
    # No chance exceeds 1, so the largest leave part of their allowance to the others.
    gain = count / areas.sum()
    for _ in range(20):
        gain *= count / (gain * areas).clamp_max(1).sum()
    chances = (gain * areas).clamp_max(1).float()
    is_kept = torch.rand(len(splats), generator=torch.Generator().manual_seed(0)) < chances.cpu()
    enlarged = splats.log_scales - 0.5 * chances.log()[:, None]
    coarse = dataclasses.replace(splats, log_scales=enlarged, sh=splats.sh[:, :1])
    return dataclasses.replace(scene, splats=coarse.select(is_kept))
