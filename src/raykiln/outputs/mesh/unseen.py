"""Colours for what no photo shows, such as the underside.

They come by the pull-push of Gortler et al. 1996, "The Lumigraph", on a grid over the surface's
box. The farther a point is from all that was seen, the wider the average that it gets.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, grid_sample, interpolate, pad

_CELLS = 64
_MOST_SAMPLES = 300_000
_WELL_SEEN = 0.25
"""A cell with this fraction of a typical one's weight needs no help from its surroundings."""


def fill_unseen(colours: np.ndarray, points: np.ndarray, trust: np.ndarray) -> None:
    """Fade `colours` (N, 3) into their surroundings' as `trust` (N,) falls from 1 to 0."""
    low = points.min(0)
    scale = 1 / max(float(np.ptp(points, axis=0).max()), 1e-30)
    known = np.flatnonzero(trust)
    known = known[:: len(known) // _MOST_SAMPLES + 1]
    cells = np.minimum(((points[known] - low) * scale * _CELLS).astype(int), _CELLS - 1)
    cells = np.ravel_multi_index(tuple(cells.T[::-1]), (_CELLS,) * 3)
    sums = np.array(
        [np.bincount(cells, trust[known] * value, _CELLS**3) for value in (*colours[known].T, 1)]
    )
    sums /= _WELL_SEEN * np.median(sums[3, sums[3] > 0])
    filled = _filled(torch.from_numpy(sums).float().view(1, 4, _CELLS, _CELLS, _CELLS))

    doubtful = np.flatnonzero(trust < 1)
    places = torch.from_numpy(2 * (points[doubtful] - low) * scale - 1).view(1, 1, 1, -1, 3)
    around = grid_sample(filled, places, padding_mode="border", align_corners=False)
    around = around[0, :, 0, 0].T.numpy()
    colours[doubtful] = (around + trust[doubtful, None] * (colours[doubtful] - around)).round()


def _filled(sums: Tensor) -> Tensor:
    """Colours (1, 3, S, S, S), from the cells' weighted sums and then their weights."""
    totals, weights = sums.split(3, 1)
    if sums.shape[-1] == 1:
        return totals / weights
    # Coarser cells overlap, or a colour would stop at the wall of its own.
    coarser = _filled(avg_pool3d(pad(sums, (1,) * 6), 4, stride=2, divisor_override=4))
    around = interpolate(coarser, scale_factor=2, mode="trilinear")
    return (totals + (1 - weights).clamp_min(0) * around) / weights.clamp_min(1)
