"""Weighted k-means (Lloyd 1982), for single numbers and for rows of harmonics."""

import math

import numpy as np
import torch
from torch import Tensor

_SCALAR_ROUNDS = 20
_SCALAR_BINS = 4096
_ROW_ROUNDS = 5
_SAMPLES_PER_GROUP = 128
_DISTANCES_AT_ONCE = 2**22


def scalar_codebook(
    values: np.ndarray, weights: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """`size` rising levels, and the number of the nearest for each value. `weights` broadcasts."""
    flat = values.ravel().astype(np.float64)
    mass, edges = np.histogram(flat, _SCALAR_BINS, weights=(weights + 0 * values).ravel())
    centres = (edges[1:] + edges[:-1]) / 2
    # The best levels crowd as the cube root of the density (Panter and Dite 1951).
    crowding = np.cumsum(np.cbrt(mass))
    levels = centres[np.searchsorted(crowding, (np.arange(size) + 0.5) / size * crowding[-1])]
    for _ in range(_SCALAR_ROUNDS):
        levels = _weighted_means(centres, mass, _nearest_level(levels, centres), levels)
    numbers = _nearest_level(levels, flat)
    levels = _weighted_means(flat, (weights + 0 * values).ravel(), numbers, levels)
    return levels, numbers.reshape(values.shape)


def _nearest_level(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)


def _weighted_means(
    values: np.ndarray, weights: np.ndarray, numbers: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """A level that no value is nearest to stays where it is."""
    totals = np.bincount(numbers, weights, len(levels))
    sums = np.bincount(numbers, weights * values, len(levels))
    return np.divide(sums, totals, out=levels.copy(), where=totals > 0)


def cluster_rows(rows: Tensor, weights: Tensor, most: int) -> Tensor:
    """The cluster (N,) of each row (N, D), numbered from 0 with none left out, `most` at most.

    Comparing every row with 65,536 centres would take minutes. So the rows are first parted into
    about √most groups, and each group is clustered alone, with more centres where the error is.
    """
    if len(rows) <= most:
        return torch.arange(len(rows))
    generator = torch.Generator().manual_seed(0)
    group_count = max(math.isqrt(most) // 2, 1)
    sample = torch.randperm(len(rows), generator=generator)[: _SAMPLES_PER_GROUP * group_count]
    centres = _k_means(rows[sample], weights[sample], group_count, generator)
    groups = _nearest_centre(rows, centres)
    errors = weights * (rows - centres[groups]).square().sum(1)
    # A row's chance to start a cluster grows with the error that it would otherwise have.
    priority = errors * torch.rand(len(rows), generator=generator).add_(0.5)
    starts = torch.zeros(len(rows), dtype=torch.bool)
    starts[priority.topk(most - group_count).indices] = True

    clusters = torch.empty(len(rows), dtype=torch.long)
    used = 0
    for members in groups.argsort(stable=True).split(groups.bincount().tolist()):
        if len(members):
            first = torch.cat([centres[groups[members[:1]]], rows[members[starts[members]]]])
            refined = _refined(rows[members], weights[members], first)
            clusters[members] = used + _nearest_centre(rows[members], refined)
            used += len(first)
    return clusters.unique(return_inverse=True)[1]


def cluster_means(rows: Tensor, weights: Tensor, clusters: Tensor, count: int) -> Tensor:
    """(count, D). NaN for a cluster with no rows."""
    sums = rows.new_zeros(count, rows.shape[1]).index_add_(0, clusters, rows * weights[:, None])
    return sums / weights.new_zeros(count).index_add_(0, clusters, weights)[:, None]


def _k_means(rows: Tensor, weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return _refined(rows, weights, rows[torch.multinomial(weights, count, generator=generator)])


def _refined(rows: Tensor, weights: Tensor, centres: Tensor) -> Tensor:
    for _ in range(_ROW_ROUNDS):
        means = cluster_means(rows, weights, _nearest_centre(rows, centres), len(centres))
        centres = torch.where(means.isnan(), centres, means)
    return centres


def _nearest_centre(rows: Tensor, centres: Tensor) -> Tensor:
    half_norms = centres.square().sum(1) / 2
    pieces = rows.split(_DISTANCES_AT_ONCE // len(centres) + 1)
    distances = (torch.addmm(half_norms, piece, centres.T, alpha=-1) for piece in pieces)
    # NumPy's argmin is several times as fast as PyTorch's.
    return torch.from_numpy(np.concatenate([block.numpy().argmin(1) for block in distances]))
