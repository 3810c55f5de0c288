"""Octree tracing in plain PyTorch: all live rays cross one leaf at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.geometry.bounds import cross_box
from raykiln.geometry.harmonics import sh_basis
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
        return torch.exp(lobes[:, 0] * (directions @ lobes[:, 1:].T - 1)) / terms
    x, y, z = (directions @ axes.T for axes in lobes[:, 2:].split(3, dim=1))
    return z * torch.exp(-lobes[:, 0] * x * x - lobes[:, 1] * y * y) / terms


def _find(tree: TraceTree, points: Tensor) -> tuple[Tensor, Tensor]:
    """The cell (0 or ~leaf) at each point of the unit cube, and its side (N, 1)."""
    voxels = (points * 2**tree.levels).int().clamp(0, 2**tree.levels - 1)
    cell = torch.zeros_like(voxels[:, 0])
    inner, side = cell == 0, torch.ones_like(points[:, 0])
    for shift in reversed(range(tree.levels)):
        x, y, z = (voxels >> shift & 1).unbind(1)
        cell = torch.where(inner, tree.cells[cell.clamp_min(0), 4 * x + 2 * y + z], cell)
        side = torch.where(inner, side / 2, side)
        inner = cell > 0
    return cell, side[:, None]


def _walk(tree: TraceTree, origins: Tensor, directions: Tensor) -> Iterator[_Hits]:
    scale, offset = tree.placement
    stretch = 1 / (directions * scale).norm(dim=1)
    heading = directions * scale * stretch[:, None]
    start = origins * scale + offset
    enter, leave = cross_box(start, heading, torch.zeros_like(scale), torch.ones_like(scale))
    # Distances run from the entry, where they are small enough for float32 to resolve a step.
    start = start + enter[:, None] * heading
    inverse = 1 / torch.where(heading.abs() < 1e-12, 1e-12, heading)
    end = (leave - enter).clamp_max(3**0.5)
    rays = (end > 0).nonzero()[:, 0]
    at, light = torch.zeros_like(end[rays]), torch.ones_like(end[rays])
    while len(rays):
        points = (start[rays] + at[:, None] * heading[rays]).clamp(0, 1 - 1e-6)
        cell, side = _find(tree, points)
        faces = ((points / side).floor() + (inverse[rays] > 0)) * side
        length = ((faces - points) * inverse[rays]).amin(1).clamp_min(0) + tree.step
        hit = (cell < 0).nonzero()[:, 0]
        hit = hit[tree.density[~cell[hit]] > 0]
        who, leaves = rays[hit], ~cell[hit]
        middle = enter[who] + at[hit] + length[hit] / 2
        hits = _Hits(who, leaves, length[hit] * stretch[who], middle * stretch[who])
        yield hits
        light[hit] *= torch.exp(-tree.density.detach()[leaves] * hits.length)
        at = at + length
        live = (at < end[rays]) & (light > tree.stop)
        rays, at, light = rays[live], at[live], light[live]


def _composite(
    tree: TraceTree, directions: Tensor, steps: list[_Hits], density: Tensor, colour: Tensor
) -> Tensor:
    """`density` and `colour` have a row for each hit, in the order of `steps`."""
    functions = basis(tree.lobes, directions)
    sums, light = directions.new_zeros(len(directions), 5), torch.ones_like(directions[:, 0])
    counts = [len(hits.rays) for hits in steps]
    coefficients = unpack_colour(colour, len(tree.lobes)).split(counts)
    for hits, sigma, terms in zip(steps, density.split(counts), coefficients, strict=True):
        rgb = torch.sigmoid((terms * functions[hits.rays, None]).sum(-1))
        before, passed = light[hits.rays], torch.exp(-sigma * hits.length)
        values = torch.column_stack([rgb, torch.ones_like(sigma), hits.middle])
        sums = sums.index_add(0, hits.rays, (before * (1 - passed))[:, None] * values)
        light = light.index_put((hits.rays,), before * passed)
    return sums / torch.where(light > tree.stop, 1, sums[:, 3])[:, None]


def _gather(tree: TraceTree, steps: list[_Hits]) -> tuple[Tensor, Tensor, Tensor]:
    leaves = torch.cat([hits.leaves for hits in steps])
    return leaves, tree.density.detach()[leaves], tree.colour.detach()[leaves].float()


def forward(tree: TraceTree, origins: Tensor, directions: Tensor) -> Tensor:
    if not (steps := list(_walk(tree, origins, directions))):
        return origins.new_zeros(len(origins), 5)
    return _composite(tree, directions, steps, *_gather(tree, steps)[1:])


def backward(
    tree: TraceTree,
    origins: Tensor,
    directions: Tensor,
    cotangent: Tensor,
    density_grad: Tensor,
    colour_grad: Tensor,
) -> None:
    if not (steps := list(_walk(tree, origins, directions))):
        return
    leaves, *values = _gather(tree, steps)
    with torch.enable_grad():
        sums = _composite(tree, directions, steps, *(value.requires_grad_() for value in values))
    by_density, by_colour = torch.autograd.grad(sums, values, cotangent)
    density_grad.index_add_(0, leaves, by_density)
    colour_grad.index_add_(0, leaves, by_colour)


def weigh(tree: TraceTree, origins: Tensor, directions: Tensor, peaks: Tensor) -> None:
    light = torch.ones_like(origins[:, 0])
    for hits in _walk(tree, origins, directions):
        passed = torch.exp(-tree.density[hits.leaves] * hits.length)
        peaks.scatter_reduce_(0, hits.leaves.long(), light[hits.rays] * (1 - passed), "amax")
        light[hits.rays] *= passed
