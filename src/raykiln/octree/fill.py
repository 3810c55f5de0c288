"""Gives voxels their values: the field's mean density, and the coefficients of its colour."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from raykiln.geometry.camera import Camera
from raykiln.geometry.harmonics import sh_basis
from raykiln.geometry.sphere import sphere_directions
from raykiln.octree.selection import POINTS_PER_BLOCK, Voxels
from raykiln.octree.source import Source
from raykiln.octree.tree import HALF_MAX
from raykiln.octree.visibility import GROUPS
from raykiln.protocols import RadianceField
from raykiln.runtime.faults import Chunks
from raykiln.runtime.progress import Bar

_DARKEST = 1 / 255
"""Colours are fitted before the sigmoid, where black and white are infinitely far off."""
_SMOOTHING = 1e-3
_REFITS = 3


def fill(
    source: Source,
    voxels: Voxels,
    seen: Tensor,
    group_cameras: Sequence[Camera],
    terms: int,
    samples: int,
    gaussians: bool,
) -> tuple[Tensor, Tensor]:
    """Density (N,) and coefficients (N, 3, terms). Bit i of `seen` is for group_cameras[i].

    The coefficients are of spherical harmonics or, with `gaussians`, of the field's own lobes.
    """
    field: Any = source.model.field
    device = source.model.compute.device
    count = len(voxels.codes)
    offsets = torch.quasirandom.SobolEngine(3).draw(samples)
    offsets = offsets[offsets[:, 2].argsort()]
    offsets = ((offsets - offsets.mean(0)) * offsets.new_tensor(voxels.side)).to(device)
    density = torch.empty(count)
    coefficients = torch.empty(count, 3, terms, dtype=torch.float16)
    turn = _turning(source, terms).to(device) if source.ndc and not gaussians else None

    def fill_block(part: slice) -> None:
        centres = voxels.centres(voxels.codes[part], device)
        sigma, features = source.density(torch.cat([centres + offset for offset in offsets]))
        sigma = sigma.view(samples, -1).nan_to_num().clamp(1e-20, HALF_MAX)
        weights = _front_to_back(sigma, voxels.side[2]) if source.ndc else sigma
        if gaussians:
            fitted = _mean_by(weights, field.sg(features)) * terms  # svox divides by this
        elif hasattr(field, "sh"):
            own = _mean_by(weights, field.sh(features))
            fitted = pad(own, (0, terms - own.shape[-1]))
        else:
            features = _mean_by(weights, features)
            place = source.to_world(centres.mean(0, keepdim=True))[0]
            directions, visible = _views(place, seen[part].to(device), group_cameras)
            fitted = fit_harmonics(field, features, directions, visible, terms)
        if turn is not None:
            fitted = fitted @ turn
        density[part] = sigma.mean(0)
        coefficients[part] = fitted.nan_to_num().clamp(-HALF_MAX, HALF_MAX)

    with Bar("Filling the leaves") as bar:
        Chunks(POINTS_PER_BLOCK // samples, "voxels").map(fill_block, count, bar)
    return density, coefficients


def _turning(source: Source, terms: int) -> Tensor:
    """(terms, terms): takes rows of coefficients from the world's axes to those of the tree.

    A rotation mixes the terms of each degree only with each other, so this fit is exact.
    """
    directions = sphere_directions(4 * terms).double()
    in_tree = sh_basis(source.turned(directions), terms)
    return (torch.linalg.pinv(in_tree) @ sh_basis(directions, terms)).T.float()


def _front_to_back(sigma: Tensor, depth: float) -> Tensor:
    """The weights (S, N) that a ray along z gives a voxel's samples, which are in order of z.

    A voxel in NDC is deep and is seen from one side, so what lies behind its surface is hidden.
    """
    optical_depths = sigma * (depth / len(sigma))
    return torch.exp(optical_depths - optical_depths.cumsum(0)) * -torch.expm1(-optical_depths)


def _mean_by(weights: Tensor, values: Tensor) -> Tensor:
    """(N, ...) from the values (S × N, ...) of samples, and their weights (S, N)."""
    weighted = values.reshape(*weights.shape, -1) * (weights / weights.sum(0))[..., None]
    return weighted.sum(0).view(-1, *values.shape[1:])


def _views(place: Tensor, seen: Tensor, group_cameras: Sequence[Camera]) -> tuple[Tensor, Tensor]:
    """Directions (D, 3) in which a block of voxels is looked at, and which (D, N) see each."""
    if not group_cameras:
        return sphere_directions(GROUPS).to(place), seen.new_ones(GROUPS, len(seen)).bool()
    positions = torch.stack([place.new_tensor(camera.position) for camera in group_cameras])
    bits = 1 << torch.arange(len(group_cameras), dtype=torch.int32, device=seen.device)[:, None]
    return normalize(place - positions), (seen & bits != 0) | (seen == 0)


def fit_harmonics(
    field: RadianceField, features: Tensor, directions: Tensor, visible: Tensor, terms: int
) -> Tensor:
    """(N, 3, terms), by least squares over the `directions` in which each point is `visible`.

    A field's colour is arbitrary in directions that no camera saw, so it is not asked for them.
    The fit starts as the plain mean and is penalised for curvature, which keeps it mild there.
    """
    counted = visible.float()[:, None]
    logits = features.new_zeros(len(directions), 3, len(features))
    for direction, chosen, values in zip(directions, visible, logits, strict=True):
        if len(points := chosen.nonzero()[:, 0]):
            along = direction.repeat(len(points), 1)
            colours = field.colour(features.index_select(0, points), along, None)
            colours = colours.clamp(_DARKEST, 1 - _DARKEST)
            values.scatter_(1, points.expand(3, -1), (colours / (1 - colours)).log().T)
    basis = sh_basis(directions, terms)
    degrees = torch.arange(terms, device=basis.device).sqrt().floor()
    penalty = torch.diag(_SMOOTHING * len(directions) * degrees * (degrees + 1))
    solver = torch.linalg.solve(basis.T @ basis + penalty, basis.T)
    fitted = logits.new_zeros(terms, 3, len(features))
    fitted[0] = logits.sum(0) / counted.sum(0) / basis[0, 0]
    # One solver serves every point: unseen directions are given the colour fitted so far.
    for _ in range(_REFITS):
        completed = torch.tensordot(basis, fitted, 1).lerp_(logits, counted)
        fitted = torch.tensordot(solver, completed, 1)
    return fitted.permute(2, 1, 0)
