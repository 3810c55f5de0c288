"""Octree tracing in plain PyTorch: all live rays cross one leaf at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.geometry.bounds import cross_box
from raykiln.geometry.harmonics import sh_basis
from raykiln.geometry.lobes import lobe_basis
from raykiln.ops.trace import TraceTree, unpack_colour


class _Hits(NamedTuple):
    """One filled leaf for each of some rays."""

    rays: Tensor
    leaves: Tensor
    length: Tensor
    middle: Tensor
    """Its distance from the ray's origin. Both are in world units."""


def index(cells: Tensor, step: float) -> Tensor:
    return cells.new_zeros(0)


def basis(lobes: Tensor, directions: Tensor) -> Tensor:
    """(N, terms)"""
    terms, width = lobes.shape
    if width == 0:
        return sh_basis(directions, terms)
    if width == 4:
        return lobe_basis(lobes, directions) / terms
    x, y, z = (directions @ axes.T for axes in lobes[:, 2:].split(3, dim=1))
    return z * torch.exp(-lobes[:, 0] * x * x - lobes[:, 1] * y * y) / terms


def _find(tree: TraceTree, points: Tensor) -> tuple[Tensor, Tensor]:
    """The cell (0 or ~leaf) at each point of the unit cube, and its side (N, 1)."""
    voxels = (points * 2**tree.levels).int().clamp(0, 2**tree.levels - 1)
    cell = torch.zeros_like(voxels[:, 0])
    inner = cell == 0
    side = torch.ones_like(points[:, 0])
    for shift in reversed(range(tree.levels)):
        x, y, z = (voxels >> shift & 1).unbind(1)
        cell = torch.where(inner, tree.cells[cell.clamp_min(0), 4 * x + 2 * y + z], cell)
        side = torch.where(inner, side / 2, side)
        inner = cell > 0
    return cell, side[:, None]


def _walk(tree: TraceTree, origins: Tensor, directions: Tensor) -> Iterator[_Hits]:
    scale, offset = tree.cube_transform
    world_length = 1 / (directions * scale).norm(dim=1)
    heading = directions * scale * world_length[:, None]
    start = origins * scale + offset
    enter, leave = cross_box(start, heading, torch.zeros_like(scale), torch.ones_like(scale))
    # Distances run from the entry, where they are small enough for float32 to resolve a step.
    start = start + enter[:, None] * heading
    inverse = 1 / torch.where(heading.abs() < 1e-12, 1e-12, heading)
    end = (leave - enter).clamp_max(3**0.5)
    rays = (end > 0).nonzero()[:, 0]
    at = torch.zeros_like(end[rays])
    transmittance = torch.ones_like(end[rays])
    while len(rays):
        points = (start[rays] + at[:, None] * heading[rays]).clamp(0, 1 - 1e-6)
        cell, side = _find(tree, points)
        faces = ((points / side).floor() + (inverse[rays] > 0)) * side
        length = ((faces - points) * inverse[rays]).amin(1).clamp_min(0) + tree.step
        hit = (cell < 0).nonzero()[:, 0]
        hit = hit[tree.density[~cell[hit]] > 0]
        hit_rays = rays[hit]
        leaves = ~cell[hit]
        middle = enter[hit_rays] + at[hit] + length[hit] / 2
        hits = _Hits(
            hit_rays, leaves, length[hit] * world_length[hit_rays], middle * world_length[hit_rays]
        )
        yield hits
        transmittance[hit] *= torch.exp(-tree.density.detach()[leaves] * hits.length)
        at = at + length
        live = (at < end[rays]) & (transmittance > tree.stop)
        rays = rays[live]
        at = at[live]
        transmittance = transmittance[live]


def _composite(
    tree: TraceTree, views: Tensor, crossings: list[_Hits], density: Tensor, colour: Tensor
) -> Tensor:
    """`density` and `colour` have a row for each hit, in the order of `crossings`."""
    functions = basis(tree.lobes, views)
    sums = views.new_zeros(len(views), 5)
    transmittance = torch.ones_like(views[:, 0])
    counts = [len(hits.rays) for hits in crossings]
    coefficients = unpack_colour(colour, len(tree.lobes)).split(counts)
    for hits, hit_density, terms in zip(
        crossings, density.split(counts), coefficients, strict=True
    ):
        rgb = torch.sigmoid((terms * functions[hits.rays, None]).sum(-1))
        before = transmittance[hits.rays]
        passed = torch.exp(-hit_density * hits.length)
        values = torch.column_stack([rgb, torch.ones_like(hit_density), hits.middle])
        sums = sums.index_add(0, hits.rays, (before * (1 - passed))[:, None] * values)
        transmittance = transmittance.index_put((hits.rays,), before * passed)
    return sums / torch.where(transmittance > tree.stop, 1, sums[:, 3])[:, None]


def _gather(tree: TraceTree, crossings: list[_Hits]) -> tuple[Tensor, Tensor, Tensor]:
    leaves = torch.cat([hits.leaves for hits in crossings])
    return leaves, tree.density.detach()[leaves], tree.colour.detach()[leaves].float()


def forward(tree: TraceTree, origins: Tensor, directions: Tensor, views: Tensor) -> Tensor:
    if not (crossings := list(_walk(tree, origins, directions))):
        return origins.new_zeros(len(origins), 5)
    _, density, colour = _gather(tree, crossings)
    return _composite(tree, views, crossings, density, colour)


def backward(
    tree: TraceTree,
    origins: Tensor,
    directions: Tensor,
    views: Tensor,
    gradient: Tensor,
    density_gradient: Tensor,
    colour_gradient: Tensor,
) -> None:
    if not (crossings := list(_walk(tree, origins, directions))):
        return
    leaves, density, colour = _gather(tree, crossings)
    values = [density.requires_grad_(), colour.requires_grad_()]
    with torch.enable_grad():
        sums = _composite(tree, views, crossings, density, colour)
    hit_density_gradient, hit_colour_gradient = torch.autograd.grad(sums, values, gradient)
    density_gradient.index_add_(0, leaves, hit_density_gradient)
    colour_gradient.index_add_(0, leaves, hit_colour_gradient)


def weigh(tree: TraceTree, origins: Tensor, directions: Tensor, peaks: Tensor) -> None:
    transmittance = torch.ones_like(origins[:, 0])
    for hits in _walk(tree, origins, directions):
        passed = torch.exp(-tree.density[hits.leaves] * hits.length)
        peaks.scatter_reduce_(
            0, hits.leaves.long(), transmittance[hits.rays] * (1 - passed), "amax"
        )
        transmittance[hits.rays] *= passed
