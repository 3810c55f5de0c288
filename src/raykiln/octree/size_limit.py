"""Finds the least coarseness at which a compressed tree fits a size."""

import functools
import io
import math
import zipfile
from collections.abc import Callable

import torch

from raykiln.errors import RaykilnError
from raykiln.octree.compress import Compressed, compress_tree
from raykiln.octree.sight import Sight
from raykiln.octree.tree import Octree
from raykiln.runtime.progress import note
from raykiln.settings.compress import COARSEST, FINEST

_SAMPLE_LEAVES = 150_000
_GROUP = 2048
"""Leaves are sampled in groups, since deflate gains from their neighbours."""
_BY_CELL = ("child.npy", "sigma.npy", "quant_map.npy")
_AIM = 0.975
_NEAR_ENOUGH = 0.9
_FIRST_GUESS = 8.0
_USUAL_POWER = 0.6
"""Size falls about as this power of the coarseness."""
_LEAST_POWER = 0.1
_TOLERANCE = 0.03
_MOST_GUESSES = 6
_REFINEMENTS = 2


def compress_to_fit(tree: Octree, sight: Sight, limit: int) -> Compressed:
    """Search on a sample of the leaves, and correct its estimates by each whole file made."""
    estimate = _estimator(tree, sight)
    correction = 1.0
    coarseness = _FIRST_GUESS
    least = FINEST
    best = None
    smallest = math.inf
    fits = 0
    while fits < _REFINEMENTS:
        coarseness = _solve(estimate, _AIM * limit / correction, coarseness, least)
        note(f"Trying coarseness {coarseness:.3g}.")
        trial = compress_tree(tree, sight, coarseness)
        size = len(trial.file)
        correction = size / estimate(coarseness)
        smallest = min(size, smallest)
        if size > limit and coarseness == COARSEST:
            break
        if size > limit:
            least = min(coarseness * 1.05, COARSEST)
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


def _estimator(tree: Octree, sight: Sight) -> Callable[[float], float]:
    stride = -(-tree.leaf_count // _SAMPLE_LEAVES)
    chosen = torch.arange(tree.leaf_count) // _GROUP % stride == 0
    sample = tree.pruned(chosen)
    sight = sight.of(chosen)
    times = tree.leaf_count / sample.leaf_count

    @functools.cache
    def estimate(coarseness: float) -> float:
        file = compress_tree(sample, sight, coarseness).file
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            growing = sum(archive.getinfo(name).compress_size for name in _BY_CELL)
        return len(file) + growing * (times - 1)

    return estimate


def _solve(estimate: Callable[[float], float], size: float, guess: float, least: float) -> float:
    """The secant method in logarithms, since size is nearly a power of the coarseness."""
    guess = max(guess, least)
    power = _USUAL_POWER
    for _ in range(_MOST_GUESSES):
        excess = estimate(guess) / size
        better = min(max(guess * excess ** (1 / power), least), COARSEST)
        if better == guess or abs(excess - 1) < _TOLERANCE:
            return better
        power = math.log(estimate(guess) / estimate(better)) / math.log(better / guess)
        power = max(power, _LEAST_POWER)
        guess = better
    return guess
