"""Local averages of values at points of a surface, which carry on smoothly where there are none.

They come by the pull-push of Gortler et al. 1996, "The Lumigraph", on a grid over the surface's
box. The farther a point is from all the values, the wider the average that it gets.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, grid_sample, interpolate, pad

_MOST_SAMPLES = 300_000
_ENOUGH = 0.25
"""A cell with this fraction of a typical one's weight needs no help from its surroundings."""


class LocalAverages:
    def __init__(
        self, points: np.ndarray, values: np.ndarray, weights: np.ndarray, cells: int
    ) -> None:
        """Of `values` (N, C). Some of `weights` (N,) are above 0, and `cells` is a power of two."""
        self._low = points.min(0)
        self._side = max(float(np.ptp(points, axis=0).max()), 1e-30)
        known = np.flatnonzero(weights)
        known = known[:: len(known) // _MOST_SAMPLES + 1]
        places = ((points[known] - self._low) / self._side * cells).astype(int).clip(max=cells - 1)
        places = np.ravel_multi_index(tuple(places.T[::-1]), (cells,) * 3)
        columns = *values[known].T, 1
        sums = np.array([np.bincount(places, weights[known] * c, cells**3) for c in columns])
        sums = sums / (_ENOUGH * np.median(sums[-1, sums[-1] > 0]))
        self._grid = _filled(torch.from_numpy(sums).float().view(1, -1, cells, cells, cells))

    def at(self, points: np.ndarray) -> np.ndarray:
        """float32 (N, C)"""
        places = torch.from_numpy(2 * (points - self._low) / self._side - 1)[None, None, None]
        values = grid_sample(self._grid, places, padding_mode="border", align_corners=False)
        return values[0, :, 0, 0].T.numpy()


def _filled(sums: Tensor) -> Tensor:
    """Averages (1, C, S, S, S), from the cells' weighted sums and then their weights."""
    totals, weights = sums[:, :-1], sums[:, -1:]
    if sums.shape[-1] == 1:
        return totals / weights
    # Coarser cells overlap, or a value would stop at the wall of its own.
    coarser = _filled(avg_pool3d(pad(sums, (1,) * 6), 4, stride=2, divisor_override=4))
    around = interpolate(coarser, scale_factor=2, mode="trilinear")
    return (totals + (1 - weights).clamp_min(0) * around) / weights.clamp_min(1)
