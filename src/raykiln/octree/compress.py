"""Pruning and quantising, under one setting: the coarseness."""

import dataclasses
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from raykiln.geometry.camera import Camera
from raykiln.octree.npz import save_octree
from raykiln.octree.quantise import quantise_term, round_density
from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.tree import HALF_MAX, Codebook, Octree, node_levels
from raykiln.octree.visibility import camera_groups, peak_weights
from raykiln.runtime.progress import track
from raykiln.runtime.threads import run_parts

# At a coarseness of 1: the least importance that is kept; and, for a leaf of importance 1, the
# spacing of its coefficients, and that of its density in octaves.
_PRUNE = 0.0025
_COLOUR_SPACING = 0.02
_DENSITY_SPACING = 0.01
_MOST_OCTAVES = 1.0


@dataclass(frozen=True)
class Compressed:
    tree: Octree
    coarseness: float

    @cached_property
    def file(self) -> bytes:
        stream = io.BytesIO()
        save_octree(stream, self.tree)
        return stream.getvalue()


def leaf_importance(tree: Octree, renderer: OctreeRenderer, cameras: Sequence[Camera]) -> Tensor:
    """(L,): the root mean square, over the sides that cameras stand on, of a leaf's peak weight.

    With no cameras, a leaf is taken to be as important as it is opaque.
    """
    if not cameras:
        return -torch.expm1(-tree.density.clamp_min(0) * _leaf_sides(tree)) / 2
    groups = camera_groups(cameras, tree.box)
    views = peak_weights(renderer.tensors, groups, renderer.compute)
    squares = torch.zeros_like(renderer.tensors.density)
    for peaks in track(views, "Weighing the leaves", len(groups)):
        squares.addcmul_(peaks, peaks)
    return (squares / len(groups)).sqrt().cpu()


def _leaf_sides(tree: Octree) -> Tensor:
    sides = torch.zeros(tree.leaf_count)
    for depth, nodes in enumerate(node_levels(tree.cells)):
        cells = tree.cells[nodes]
        sides[~cells[cells < 0]] = tree.box.radius / 2**depth
    return sides


def compress_tree(tree: Octree, importance: Tensor, coarseness: float) -> Compressed:
    """Each leaf's error, times its `leaf_importance`, comes out about the same."""
    keep = importance >= _PRUNE * math.sqrt(coarseness)
    keep[importance.argmax()] = True
    tree = tree.pruned(keep)
    importance = importance[keep]
    multiples = torch.exp2((1 / importance).log2().floor().clamp(0, 12))
    terms = tree.coefficients.unbind(-1)
    spacing = _COLOUR_SPACING * coarseness
    parts = run_parts(lambda term: quantise_term(terms[term], spacing, multiples), len(terms))
    codebook = Codebook(*(torch.stack(part) for part in zip(*parts, strict=True)))
    octaves = multiples * 2.0 ** round(math.log2(_DENSITY_SPACING * coarseness))
    density = round_density(tree.density.clamp_min(0), octaves.clamp_max(_MOST_OCTAVES))
    density = density.clamp_max(HALF_MAX).half().float()
    coefficients = codebook.decode()
    tree = dataclasses.replace(tree, density=density, coefficients=coefficients, codebook=codebook)
    return Compressed(tree, coarseness)
