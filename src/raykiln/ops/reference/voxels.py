"""A voxel grid in plain PyTorch. Autograd finds the gradient at each sample."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, huber_loss

from raykiln.geometry.bounds import cross_box
from raykiln.geometry.camera import Rays
from raykiln.geometry.harmonics import sh_basis
from raykiln.ops.composite import owners_of
from raykiln.ops.fused import Batch
from raykiln.ops.reference.composite import composite
from raykiln.ops.reference.march import march
from raykiln.ops.voxel_grid import COLOUR, LOG_DENSITY_LIMIT, MOMENTS, PEAK, TERMS, VoxelGrid
from raykiln.ops.voxels import DIRECTION, GRADIENT, PLACE, WEIGHT, Rates, RmsProp, Sampling


class _Samples(NamedTuple):
    offsets: Tensor
    owners: Tensor
    t: Tensor
    places: Tensor
    values: Tensor
    """(S, 4): R, G and B before the sigmoid, and the log-density."""


def _alphas(log_density: Tensor, length: float) -> Tensor:
    return -torch.expm1(-log_density.exp() * length)


def _visible_samples(
    grid: VoxelGrid, rays: Rays, jitter: Tensor, spans: Tensor, sampling: Sampling
) -> _Samples:
    length = sampling.step * grid.spacing
    offsets, steps = march(rays, jitter, spans, grid.march_grid(sampling.step))
    owners = owners_of(offsets)
    enter, _ = cross_box(*rays, *grid.box)
    t = enter[owners] + (steps + jitter[owners]) * length
    places = grid.to_places(rays.origins[owners] + rays.directions[owners] * t[:, None])
    vertices, shares = grid.corners(places)
    log_density = (grid.log_density.take(vertices) * shares).sum(1)
    alphas = _alphas(log_density, length)
    alphas = torch.where(alphas > sampling.cutoffs.alpha, alphas, 0)
    kept = (composite(alphas, offsets, sampling.cutoffs.transmittance) != 0).nonzero()[:, 0]

    links = grid.links.take(vertices[kept])
    rows = embedding_bag(links, grid.rows, per_sample_weights=shares[kept], mode="sum")
    basis = sh_basis(rays.directions[owners[kept]], TERMS)
    logits = (rows[:, COLOUR].unflatten(1, (TERMS, 3)) * basis[..., None]).sum(1)
    values = torch.cat([logits, log_density[kept, None]], dim=1)
    return _Samples(torch.searchsorted(kept, offsets), owners[kept], t[kept], places[kept], values)


def _gather(grid: VoxelGrid, samples: _Samples, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """The rays' sums (R, 5), and the samples' weights."""
    alphas = _alphas(samples.values[:, 3], sampling.step * grid.spacing)
    weights = composite(alphas, samples.offsets, sampling.cutoffs.transmittance)
    t = samples.t[:, None]
    terms = torch.cat([samples.values[:, :3].sigmoid(), torch.ones_like(t), t], dim=1)
    sums = terms.new_zeros(len(samples.offsets) - 1, 5)
    return sums.index_add(0, samples.owners, weights[:, None] * terms), weights


def render(
    grid: VoxelGrid, rays: Rays, jitter: Tensor, spans: Tensor, sampling: Sampling
) -> Tensor:
    return _gather(grid, _visible_samples(grid, rays, jitter, spans, sampling), sampling)[0]


def differentiate(
    grid: VoxelGrid, batch: Batch, spans: Tensor, sampling: Sampling, huber: float
) -> tuple[Tensor, Tensor]:
    samples = _visible_samples(grid, batch.rays, batch.jitter, spans, sampling)
    with torch.enable_grad():
        samples.values.requires_grad_()
        sums, weights = _gather(grid, samples, sampling)
        seen = sums[:, :3] + (1 - sums[:, 3:4]) * batch.backgrounds
        losses = huber_loss(seen, batch.targets, reduction="none", delta=huber).sum(1)
        (gradient,) = torch.autograd.grad(losses @ batch.weights, samples.values)
    weights = weights.detach()[:, None]
    directions = batch.rays.directions[samples.owners]
    records = torch.cat([samples.places, directions, 0 * weights, weights, gradient], dim=1)
    return records, (seen.detach() - batch.targets).square().mean(1)


def sum_records(grid: VoxelGrid, records: Tensor) -> tuple[Tensor, Tensor]:
    """The flat indices (V,) of the vertices that the records touch, and a row of sums for each.

    It holds the colour's gradient, the weight at PEAK, and the records' GRADIENT at MOMENTS.
    """
    basis = sh_basis(records[:, DIRECTION], TERMS)
    by_colour = (basis[..., None] * records[:, None, GRADIENT][..., :3]).flatten(1)
    terms = torch.cat([by_colour, records[:, WEIGHT, None], records[:, GRADIENT]], dim=1)
    corners, shares = grid.corners(records[:, PLACE])
    vertices, slots = corners.unique(return_inverse=True)
    sums = terms.new_zeros(len(vertices), terms.shape[1])
    for corner in range(8):
        sums.index_add_(0, slots[:, corner], terms * shares[:, corner, None])
    has_row = grid.links.take(vertices) > 0
    return vertices[has_row], sums[has_row]


def descend(grid: VoxelGrid, records: Tensor, rates: Rates, rms: RmsProp) -> None:
    vertices, sums = sum_records(grid, records)
    links = grid.links.take(vertices)
    rows = grid.rows[links]
    moments = torch.lerp(sums[:, MOMENTS].square(), rows[:, MOMENTS], rms.decay)
    scales = (moments + rms.floor**2).rsqrt()
    most = (1 - rms.decay) ** -0.5
    moves = (sums[:, COLOUR] * scales[:, :3].repeat(1, TERMS)).clamp(-most, most)
    rows[:, COLOUR] -= moves * rates.row[COLOUR]
    rows[:, PEAK] = rows[:, PEAK].maximum(sums[:, PEAK])
    rows[:, MOMENTS] = moments
    grid.rows[links] = rows
    moved = grid.log_density.take(vertices) - rates.log_density * sums[:, -1] * scales[:, -1]
    grid.log_density.view(-1)[vertices] = moved.clamp(-LOG_DENSITY_LIMIT, LOG_DENSITY_LIMIT)


def smooth(grid: VoxelGrid, rates: Rates, knee: float, parity: int) -> None:
    places = grid.links.nonzero()
    places = places[places.sum(1) % 2 == parity]
    own = places.unbind(1)
    rows = grid.rows[grid.links[own]]
    log_density = grid.log_density[own]
    row_pull = torch.zeros_like(rows)
    density_pull = torch.zeros_like(log_density)
    last = places.new_tensor(grid.cells.shape)
    axes = torch.eye(3, dtype=places.dtype, device=places.device)
    for shift in torch.cat([axes, -axes]):
        # Past the grid's faces a vertex is its own neighbour, which does not pull.
        beside = (places + shift).clamp_min(0).minimum(last).unbind(1)
        links = grid.links[beside]
        row_pull += ((grid.rows[links] - rows) / knee).clamp(-1, 1) * (links > 0)[:, None]
        density_pull += ((grid.log_density[beside] - log_density) / knee).clamp(-1, 1) * (links > 0)
    grid.rows[grid.links[own]] = rows + row_pull * rates.row
    grid.log_density[own] = log_density + density_pull * rates.log_density
