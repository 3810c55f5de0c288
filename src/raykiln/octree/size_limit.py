"""Finds the least coarseness at which a compressed tree fits a size."""

import dataclasses
import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.octree.compress import Compressed, compress_tree
from raykiln.octree.tree import Octree
from raykiln.runtime.progress import note
from raykiln.settings.compress import COARSEST, FINEST

_SAMPLE_LEAVES = 150_000
_GROUP = 2048
"""Leaves are sampled in groups, since deflate gains from their neighbours."""
_AIM = 0.97
_NEAR_ENOUGH = 0.9
_HALVINGS = 8
_REFINEMENTS = 2


def compress_to_fit(tree: Octree, importance: Tensor, limit: int) -> Compressed:
    """Search on a sample of the leaves, and correct its estimates by each whole file made."""
    estimate = _estimator(tree, importance)
    correction = 1.0
    least = FINEST
    best = None
    smallest = math.inf
    fits = 0
    while least <= COARSEST and fits < _REFINEMENTS:
        coarseness = _solve(estimate, _AIM * limit / correction, least)
        note(f"Trying coarseness {coarseness:.3g}.")
        trial = compress_tree(tree, importance, coarseness)
        size = len(trial.file)
        correction = size / estimate(coarseness)
        smallest = min(size, smallest)
        if size > limit:
            least = coarseness * 1.05
        elif size > _NEAR_ENOUGH * limit or coarseness == least:
            return trial
        else:
            fits += 1
            best = trial if best is None or coarseness < best.coarseness else best
    if best is None:
        raise RaykilnError(
            f"This tree cannot fit --max-size {limit / 1e6:g}MB: at its coarsest it takes "
            f"{smallest / 1e6:.3g}MB. Bake it at a lower --resolution or --sh-degree."
        )
    return best


def _estimator(tree: Octree, importance: Tensor) -> Callable[[float], float]:
    stride = -(-tree.leaf_count // _SAMPLE_LEAVES)
    chosen = torch.arange(tree.leaf_count) // _GROUP % stride == 0
    sample = dataclasses.replace(tree.pruned(chosen), panorama=None)
    # With nothing of any importance, what is left is the part of the file that does not shrink.
    fixed, bare = (len(compress_tree(t, torch.zeros(t.leaf_count), 1).file) for t in (tree, sample))

    @functools.cache
    def estimate(coarseness: float) -> float:
        size = len(compress_tree(sample, importance[chosen], coarseness).file)
        return fixed + (size - bare) * tree.leaf_count / sample.leaf_count

    return estimate


def _solve(estimate: Callable[[float], float], size: float, low: float) -> float:
    least = low
    high = COARSEST
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if estimate(middle) > size else (low, middle)
    return least if low == least and estimate(least) <= size else high
