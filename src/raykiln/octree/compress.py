"""Pruning and quantising, under one setting: the coarseness."""

import dataclasses
import io
from dataclasses import dataclass
from functools import cached_property

import torch

from raykiln.octree.npz import save_octree
from raykiln.octree.quantise import quantise_colours, round_density
from raykiln.octree.sight import Sight
from raykiln.octree.tree import HALF_MAX, Octree

# At a coarseness of 1: the least peak weight that is kept, the error in colour that a bit must
# save, and the spacing in octaves of the densities of leaves whose weight is 1.
_PRUNE = 2e-4
_ERROR_PER_BIT = 2e-7
_DENSITY_SPACING = 0.007
_MOST_OCTAVES = 1.0
_PRUNE_POWER = 1.3
"""Holes look worse than rough colours, so few leaves go until the colours have little to give."""


@dataclass(frozen=True)
class Compressed:
    tree: Octree
    coarseness: float

    @cached_property
    def file(self) -> bytes:
        stream = io.BytesIO()
        save_octree(stream, self.tree)
        return stream.getvalue()


def compress_tree(tree: Octree, sight: Sight, coarseness: float) -> Compressed:
    # By the side that sees most of it: to drop a leaf that one camera sees would open a hole.
    peaks = sight.peaks.amax(0)
    keep = peaks >= _PRUNE * coarseness**_PRUNE_POWER
    keep[peaks.argmax()] = True
    tree = tree.pruned(keep)
    sight = sight.of(keep)
    codebook = quantise_colours(tree.coefficients, sight, _ERROR_PER_BIT * coarseness**2)
    # Spacings are powers of two, so that the coarser ones add no values of their own.
    octaves = torch.exp2((_DENSITY_SPACING * coarseness / sight.usual_peaks()).log2().floor())
    density = round_density(tree.density.clamp_min(0), octaves.clamp_max(_MOST_OCTAVES))
    density = density.clamp_max(HALF_MAX).half().float()
    coefficients = codebook.decode()
    tree = dataclasses.replace(tree, density=density, coefficients=coefficients, codebook=codebook)
    return Compressed(tree, coarseness)
