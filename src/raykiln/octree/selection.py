"""Finds the voxels worth keeping: a coarse look at the whole box, then a fine one near surfaces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.camera import Camera
from raykiln.octree.source import Source
from raykiln.octree.tree import cube_transform_of
from raykiln.octree.visibility import peak_weights
from raykiln.octree.voxels import build_cells, codes_of, coordinates, one_before_in_z, subdivide
from raykiln.ops.trace import prepare
from raykiln.runtime.faults import Chunks
from raykiln.runtime.progress import Bar, track

POINTS_PER_BLOCK = 2**16

_NEIGHBOURHOOD_LEVELS = 3
_SHARE_OF_STRONGEST = 0.05
_LEAST_SHARE_OF_THRESHOLD = 0.1


@dataclass(frozen=True, eq=False)
class Voxels:
    box: Bounds
    levels: int
    codes: Tensor
    """int32 (N,), ascending."""

    @property
    def side(self) -> np.ndarray:
        """Of one voxel, along each axis."""
        return self.box.size / 2**self.levels

    def centres(self, codes: Tensor, device: torch.device) -> Tensor:
        """(N, 3), in the space of the box."""
        places = coordinates(codes).to(device, torch.float32)
        first = self.box.low + self.side / 2
        steps = np.diag(self.side)
        return torch.addmm(places.new_tensor(first), places, places.new_tensor(steps))

    def where(self, keep: Tensor) -> "Voxels":
        return Voxels(self.box, self.levels, self.codes[keep])


def occupied_voxels(source: Source, box: Bounds, levels: int) -> Voxels:
    """Those in or near the space where the model takes samples."""
    grid = Voxels(box, levels - 1, torch.arange(8 ** (levels - 1), dtype=torch.int32))
    device = source.model.compute.device
    blocks = grid.codes.split(POINTS_PER_BLOCK)
    occupied = [source.occupied(grid.centres(codes, device)) for codes in blocks]
    return voxels_near(grid.where(torch.cat(occupied).cpu()), box, levels)


def find_visible(
    source: Source, voxels: Voxels, groups: Sequence[Sequence[Camera]], threshold: float
) -> tuple[Voxels, Tensor]:
    """The voxels that count under `threshold`, and a bit for each group of cameras that sees them.

    With no groups a voxel's own opacity is what counts.
    """
    voxels, density = _dense_enough(source, voxels, threshold)
    if not groups or not len(density):
        return voxels, torch.zeros_like(voxels.codes)
    compute = source.model.compute
    cells = build_cells(voxels.codes, voxels.levels)
    cube_transform = cube_transform_of(voxels.box)
    tensors = cells, density, torch.empty(0), cube_transform, torch.empty(0, 0)
    cells, density, colour, cube_transform, lobes = (
        tensor.to(compute.device) for tensor in tensors
    )
    tree = prepare(cells, density, colour, cube_transform, lobes, compute.backend, ndc=source.ndc)
    seen, glimpsed = torch.zeros(2, len(density), dtype=torch.int32, device=compute.device)
    greatest = torch.zeros_like(density)
    views = track(peak_weights(tree, groups, compute), "Finding what is seen", len(groups))
    for group, peaks in enumerate(views):
        seen.add_(peaks >= threshold, alpha=1 << group)
        glimpsed.add_(peaks >= _LEAST_SHARE_OF_THRESHOLD * threshold, alpha=1 << group)
        greatest.clamp_min_(peaks)
    seen = seen.cpu()
    if source.ndc:
        seen = _with_backing(voxels.codes, seen)
    else:
        is_rescued = (seen == 0) & _stands_out(voxels.codes, greatest.cpu())
        seen = torch.where(is_rescued, glimpsed.cpu(), seen)
    return voxels.where(seen != 0), seen[seen != 0]


def _stands_out(codes: Tensor, weights: Tensor) -> Tensor:
    """Whether each voxel's weight is a fair share of the greatest one near it.

    Where a surface is blurred or half hidden, all its voxels are faint, and yet together they are
    opaque. To drop them would open a hole, through which the background shows as specks.
    """
    blocks, block_of = (codes >> 3 * _NEIGHBOURHOOD_LEVELS).unique_consecutive(return_inverse=True)
    strongest = torch.zeros(len(blocks)).scatter_reduce_(0, block_of, weights, "amax")
    return weights >= _SHARE_OF_STRONGEST * strongest[block_of]


def _with_backing(codes: Tensor, seen: Tensor) -> Tensor:
    """A voxel just behind a seen one counts as seen too.

    Otherwise a sharp surface is one voxel thick, and new rays slip through where it steps in z.
    """
    wanted = one_before_in_z(codes)
    before = torch.searchsorted(codes, wanted).clamp_max(len(codes) - 1)
    return torch.where((seen == 0) & (codes[before] == wanted), seen[before], seen)


def _dense_enough(source: Source, voxels: Voxels, opacity: float) -> tuple[Voxels, Tensor]:
    least = -math.log1p(-opacity) / float(np.linalg.norm(voxels.side))

    def sift(part: slice) -> tuple[Tensor, Tensor]:
        codes = voxels.codes[part]
        points = voxels.centres(codes, source.model.compute.device)
        chosen = source.occupied(points).nonzero()[:, 0]
        points = points.index_select(0, chosen)
        density = source.density(points)[0] if len(points) else points.new_zeros(0)
        dense = density >= least
        return codes[chosen[dense].cpu()], density[dense].float().cpu()

    with Bar("Sampling the density") as bar:
        blocks = Chunks(POINTS_PER_BLOCK, "voxels").map(sift, len(voxels.codes), bar)
    codes, densities = map(torch.cat, zip(*blocks, strict=True))
    return Voxels(voxels.box, voxels.levels, codes), densities


def surrounding_box(voxels: Voxels) -> Bounds:
    """With a margin of one voxel, inside their own box."""
    places = coordinates(voxels.codes)
    first = (places.amin(0) - 1).clamp_min(0).numpy()
    end = (places.amax(0) + 2).clamp_max(2**voxels.levels).numpy()
    low, high = (as_vector(voxels.box.low + index * voxels.side) for index in (first, end))
    return Bounds(low, high)


def voxels_near(coarse: Voxels, box: Bounds, levels: int) -> Voxels:
    """The voxels of a finer grid over `box` that lie in or next to the coarse ones."""
    side = 2**coarse.levels
    pairs = 2 ** (levels - 1)
    mask = torch.zeros(side, side, side, dtype=torch.bool)
    mask[coordinates(coarse.codes).unbind(1)] = True
    for axis in range(3):
        centres = box.low[axis] + (torch.arange(pairs) + 0.5) * (box.size[axis] / pairs)
        within = ((centres - coarse.box.low[axis]) / coarse.side[axis]).long()
        before, at, after = (
            mask.index_select(axis, (within + shift).clamp(0, side - 1)) for shift in (-1, 0, 1)
        )
        mask = before | at | after
    return Voxels(box, levels, subdivide(codes_of(mask)))
