"""How much the cameras see of each leaf, and from where: what an error in its colour costs.

A leaf is seen from a few sides only, and over those the basis functions are far from orthogonal. So
coefficients may be large and cancel each other, and their own errors say little about the colour's.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raykiln.geometry.camera import Camera
from raykiln.geometry.sphere import sphere_directions
from raykiln.octree.leaves import leaf_centres
from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.tree import Octree, node_levels
from raykiln.octree.visibility import camera_groups, peak_weights
from raykiln.ops.reference.trace import basis
from raykiln.runtime.progress import track

_WEIGHT_POWER = 1.5
"""The errors along a ray would add up as squares if they were independent. They are partly so."""
_OTHER_SIDES = 0.02
"""How much the cameras that do not see a leaf count, against those that do."""
_ALL_ROUND = 0.003
"""How much the directions that no camera has count."""
_FLATTEST = 0.03
"""The least squared slope of the sigmoid, against its greatest: a large error leaves the flat."""
_PLACES = 8
"""Directions are found from this many leaves of a block, since they are neighbours."""
_SPREAD = 0.25
"""Each of them turns its directions by up to this many radians, for the views between cameras."""
_TURNS = sphere_directions(_PLACES)
_SPHERE = sphere_directions(256)


class Metric(NamedTuple):
    """For N leaves. An error e (terms,) in one channel costs its `gain` times eᵀ `gram` e."""

    gram: Tensor
    """(terms, terms, N): the mean products of the basis functions, over the leaf's views."""
    gain: Tensor
    """(3, N)"""


@dataclass(frozen=True, eq=False)
class Sight:
    peaks: Tensor
    """float16 (G, L): each leaf's greatest weight in the rays of each group of cameras."""
    groups: Sequence[Tensor]
    """The positions (n, 3) of each group's cameras. With none, `peaks` has one row."""
    places: Tensor
    """(L, 3): the leaves' centres. Both are in the space whose directions the basis takes."""
    lobes: Tensor
    """As in a TraceTree."""

    def of(self, leaves: Tensor) -> Self:
        return dataclasses.replace(self, peaks=self.peaks[:, leaves], places=self.places[leaves])

    def usual_peaks(self) -> Tensor:
        """(L,): the root mean square over the groups."""
        squares = torch.zeros(len(self.places))
        for peaks in self.peaks:
            squares.addcmul_(peaks, peaks)
        return (squares / len(self.peaks)).sqrt()

    def metric(self, block: slice, coefficients: Tensor) -> Metric:
        """Of a block of neighbouring leaves, whose `coefficients` are (terms, 3, N)."""
        means, products = self._moments(self.places[block])
        weights = self.peaks[:, block].float().pow(_WEIGHT_POWER)
        if self.groups:
            counts = torch.tensor([len(group) for group in self.groups])
            weights = (weights + _OTHER_SIDES * weights.mean(0)) * (counts / counts.sum())[:, None]
            weights = torch.cat([weights, _ALL_ROUND * weights.sum(0, keepdim=True)])
        total = weights.add_(1e-12).sum(0)
        weights /= total
        colours = torch.tensordot(means, coefficients, 1).sigmoid_()
        slopes = colours.addcmul_(colours, colours, value=-1).square_().mul_(weights[:, None])
        gram = torch.tensordot(products, weights, ([0], [0]))
        return Metric(gram, total * (16 * slopes.sum(0) + _FLATTEST))

    def _moments(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The basis's means (G + 1, terms) and mean products: by group, then over the sphere."""
        places = places[torch.arange(_PLACES) * len(places) // _PLACES]
        views = normalize(places - torch.cat([torch.empty(0, 3), *self.groups])[:, None], dim=-1)
        views = normalize((views + _SPREAD * _TURNS).flatten(0, 1))
        counts = [_PLACES * len(group) for group in self.groups]
        values = basis(self.lobes, torch.cat([views, _SPHERE])).split([*counts, len(_SPHERE)])
        means = torch.stack([value.mean(0) for value in values])
        return means, torch.stack([value.T @ value / len(value) for value in values])


def find_sight(tree: Octree, renderer: OctreeRenderer, cameras: Sequence[Camera]) -> Sight:
    """With no cameras, a leaf is taken to be seen from all sides, as much as it is opaque."""
    groups = camera_groups(cameras, tree.scene_info.bounds if tree.ndc else tree.box)
    peaks = torch.empty(max(len(groups), 1), tree.leaf_count, dtype=torch.float16)
    if groups:
        views = peak_weights(renderer.tensors, groups, renderer.compute)
        for number, seen in enumerate(track(views, "Weighing the leaves", len(groups))):
            peaks[number] = seen
    else:
        peaks[0] = -torch.expm1(-tree.density.clamp_min(0) * _leaf_sides(tree)) / 2
    scale, offset = tree.cube_transform
    places = (leaf_centres(tree.cells, tree.leaf_count) - offset) / scale
    positions = [
        torch.stack([places.new_tensor(camera.position) for camera in group]) for group in groups
    ]
    if tree.ndc:
        places = tree.ndc.to_local(tree.ndc.to_world(places)[0])
        positions = [tree.ndc.to_local(group) for group in positions]
    return Sight(peaks, positions, places, renderer.tensors.lobes.cpu())


def _leaf_sides(tree: Octree) -> Tensor:
    sides = torch.zeros(tree.leaf_count)
    for depth, nodes in enumerate(node_levels(tree.cells)):
        cells = tree.cells[nodes]
        sides[~cells[cells < 0]] = tree.box.radius / 2**depth
    return sides
