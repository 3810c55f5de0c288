"""Anti-aliasing for a hash grid: each level fades where a pixel is wider than its cells.

This is the down-weighting of Barron et al., "Zip-NeRF" (2023), which brings Mip-NeRF's cones to a
grid with no more look-ups. A ray's *footprint* is its pixel's width at a distance of 1.

Their weight is an error function of the width. Ours is 1 up to a width of about a cell, so the
field with no weights at all is the sharp one that baking and meshing want. It then falls as the
fourth power, since with a longer tail the fine levels leak into small pictures.
"""

import functools

import torch
from torch import Tensor

from raykiln.geometry.bounds import reach
from raykiln.ops.hashgrid import FEATURES, GridLayout

FADE_CELLS = 1.25
"""A level starts to fade when a pixel covers this many of its cells. Stored runs depend on it."""


@functools.lru_cache(maxsize=16)
def fade_widths(layout: GridLayout, device: torch.device) -> Tensor:
    """(levels·4,): the width in the unit cube past which each feature fades."""
    return (FADE_CELLS / layout.rows[:, 0]).repeat_interleave(FEATURES).to(device)


def feature_weights(
    local: Tensor, widths: Tensor, shell: float, widest: float, layout: GridLayout
) -> Tensor:
    """(N, levels·4), for pixels that are `widths` (N,) across at the points `local` (N, 3).

    In the unit cube, no pixel counts as wider than `widest`: training has seen none that was.
    """
    far = reach(local)
    in_cube = widths[:, None] * (1 + shell - shell / far) / far / (2 + 2 * shell)
    return (fade_widths(layout, local.device) / in_cube.clamp_max(widest)).clamp_max(1) ** 4
