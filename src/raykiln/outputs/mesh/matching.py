"""Moves a rough surface to where the photos agree that it is.

Splats of a shiny surface sink under it, and their depths fuse into dents. So small patches of the
surface slide along their normals until the photos of each correlate best, as in Furukawa and Ponce
2010, "Accurate, Dense, and Robust Multi-View Stereopsis". The sure patches' planes are blended
into the grid, as in Kolluri 2005, "Provably Good Moving Least Squares".

Lengths are in *units*: a voxel, or a photo's pixel at the surface if that is larger.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from raykiln.geometry.camera import Camera
from raykiln.outputs.mesh.depth_maps import DepthMaps
from raykiln.outputs.mesh.grid import BLOCK, SparseGrid
from raykiln.outputs.mesh.photos import Photos, places_in, read_photo, shrunk_to, values_at
from raykiln.outputs.mesh.triangles import vertex_normals
from raykiln.runtime.progress import track

_MOST_UNITS = 256
"""Along the grid's longest side. A finer grid has several voxels to a unit."""
_PATCH_SPACING = 4
_TAPS = 1.5 * np.arange(-3, 4)
"""Where a patch is read, along each of its two sides."""
_SLIDE = (-0.5, 1.5)
"""How far a patch may go, in truncations. Dents are deeper than bumps are high."""
_NORMAL_NEIGHBOURS = 48
"""Enough patches to span a dent."""
_VIEWS = 6
_FEWEST_VIEWS = 3
_NOISE = 0.01
"""Of a photo's brightness. A patch with no more contrast than this correlates with nothing."""
_LEAST_CORRELATION = 0.6
_TEMPERATURE = 0.03
"""A place that correlates this much less is e times less likely."""
_MOST_DOUBT = 1.5
"""The standard deviation of a sure patch's place."""
_PLANE_NEIGHBOURS = 20
_MOST_OFF_PLANE = 1.0
_CLOSE_ENOUGH = 1.6
"""A surface with a smaller RMS error is left alone, since planes would only fill its creases."""
_LEAST_COSINE = 0.96
_REACH = 4
"""The standard deviation of the Gaussian over which a patch has a say."""
_FAR_REACH = 0.55
_FAR_WEIGHT = 0.1
"""A second Gaussian, measured in truncations, carries the planes across plain parts."""
_GRID_WEIGHT = 0.1
"""The grid's own say. A patch's is 1 at its centre, so it takes a few of them to prevail."""


class Patches(NamedTuple):
    centres: np.ndarray
    """float32 (N, 3)"""
    normals: np.ndarray

    def select(self, index: np.ndarray) -> "Patches":
        return Patches(self.centres[index], self.normals[index])

    def along(self, axes: np.ndarray) -> "Patches":
        return Patches(*(vectors @ axes.T.astype(np.float32) for vectors in self))


def match_photos(samples: SparseGrid, maps: DepthMaps, photos: Photos) -> None:
    """Change `samples`, which were fused from `maps`, and have every block."""
    grid = samples.grid
    vertices, faces = samples.surface()
    if not len(faces):
        return
    middle = grid.to_world(vertices.mean(0))
    pixel = np.median([np.linalg.norm(eye.position - middle) / eye.fx for eye in maps.sources])
    unit = float(max(pixel, grid.voxel * max(grid.shape.max() / _MOST_UNITS, 1)))
    truncation = 2 * maps.tolerance
    patches = _patches_of(vertices, faces, _PATCH_SPACING * unit).along(grid.axes.T)
    first, last = truncation * np.array(_SLIDE)
    slides = np.arange(first, last, unit, dtype=np.float32)
    scores = _correlations(patches, slides, unit, maps, photos)

    moves, is_sure = _likeliest(scores, slides, unit)
    moved = patches._replace(centres=patches.centres + moves[:, None] * patches.normals)
    # What some view sees right through is outside a silhouette: the ground, most often.
    clear = -float(grid.voxel * grid.shape.max())
    is_sure &= maps.depth_under_surface(moved.centres - unit * moved.normals, clear) > 0.9 * clear
    if is_sure.sum() < _PLANE_NEIGHBOURS:
        return
    moved, is_true = _fit_planes(moved.select(is_sure), unit)
    if np.sum(moves[is_sure][is_true] ** 2) <= is_true.sum() * (_CLOSE_ENOUGH * unit) ** 2:
        return
    moved = _away_from_edges(moved.select(is_true), patches, max(truncation, 2 * _REACH * unit))
    _blend_in(samples, moved.along(grid.axes), unit, truncation)
    maps.sinkage = truncation


def _patches_of(vertices: np.ndarray, faces: np.ndarray, spacing: float) -> Patches:
    _, chosen = np.unique(vertices // spacing, axis=0, return_index=True)
    centres = vertices[chosen]
    normals = vertex_normals(vertices, faces)[chosen]
    _, nearest = KDTree(centres).query(centres, range(1, min(_NORMAL_NEIGHBOURS, len(chosen)) + 1))
    # The far side of a thin part is near too.
    is_alike = np.einsum("nkc,nc->nk", normals[nearest], normals) > -0.2
    normals = np.einsum("nk,nkc->nc", is_alike, normals[nearest])
    return Patches(centres, normals / np.linalg.norm(normals, axis=1, keepdims=True))


def _correlations(
    patches: Patches, slides: np.ndarray, unit: float, maps: DepthMaps, photos: Photos
) -> Tensor:
    """(N, S): for each patch and each slide, the mean correlation of all pairs of its views."""
    views, merits = maps.best_views(*patches, _VIEWS, 2 * maps.tolerance)
    is_shown = merits > 0.1 * merits[:, :1]
    # The square of a sum, less the sum of the squares, is the sum over all pairs.
    sums = torch.zeros(len(views), len(slides), len(_TAPS) ** 2)
    squares = torch.zeros(sums.shape[:2])
    for view, source in enumerate(track(maps.sources, "Matching the photos")):
        rows = np.flatnonzero(((views == view) & is_shown).any(1))
        if len(rows):
            shown = patches.select(rows)
            camera = shrunk_to(source, shown.centres, 1.5 * unit)
            grey = read_photo(photos[source], camera)[:3].mean(0, keepdim=True)
            taps = values_at(grey, _tap_places(camera, shown, slides, unit))[0]
            taps -= taps.mean(2, keepdim=True)
            taps /= (taps.square().sum(2, keepdim=True) + taps.shape[2] * _NOISE**2).sqrt()
            sums.index_add_(0, torch.from_numpy(rows), taps)
            squares.index_add_(0, torch.from_numpy(rows), taps.square().sum(2))
    counts = torch.from_numpy(is_shown.sum(1, keepdims=True))
    products = sums.square_().sum(2) - squares
    return torch.where(counts >= _FEWEST_VIEWS, products / (counts * (counts - 1)), 0)


def _tap_places(camera: Camera, patches: Patches, slides: np.ndarray, unit: float) -> Tensor:
    """(N, S, taps, 2). A patch is so small that the projection is linear across it."""
    centres, normals = patches
    across = np.cross(normals, np.eye(3, dtype=np.float32)[np.abs(normals).argmin(1)])
    across *= unit / np.linalg.norm(across, axis=1, keepdims=True)
    sides = across, np.cross(normals, across)
    steps = torch.stack([places_in(camera, centres + side) for side in sides], 1)
    steps -= places_in(camera, centres)[:, None]
    taps = torch.tensor(_TAPS, dtype=torch.float32)
    offsets = torch.cartesian_prod(taps, taps) @ steps
    slid = centres[:, None] + slides[:, None] * normals[:, None]
    return places_in(camera, slid.reshape(-1, 3)).view(len(centres), -1, 1, 2) + offsets[:, None]


def _likeliest(scores: Tensor, slides: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's slide, and whether its scores have just one clear peak."""
    chances = torch.softmax(scores / _TEMPERATURE, 1).numpy()
    means = chances @ slides
    doubts = np.sqrt((chances * (slides - means[:, None]) ** 2).sum(1))
    best, places = (part.numpy() for part in scores.max(1))
    is_peak = (places > 0) & (places < len(slides) - 1)
    return means, is_peak & (best > _LEAST_CORRELATION) & (doubts < _MOST_DOUBT * unit)


def _fit_planes(patches: Patches, unit: float) -> tuple[Patches, np.ndarray]:
    """Each patch turned to its neighbours' plane, and whether it and most of them lie on that."""
    centres, normals = patches
    distances, nearest = KDTree(centres).query(centres, _PLANE_NEIGHBOURS)
    offsets = (centres[nearest] - centres[:, None]) / unit
    is_near = distances < 4 * _PATCH_SPACING * unit
    weights = is_near.astype(np.float32)
    for _ in range(3):  # least squares, reweighted against strays
        middles = np.einsum("nk,nkc->nc", weights, offsets) / weights.sum(1, keepdims=True)
        spokes = offsets - middles[:, None]
        scatters = (weights[..., None] * spokes).transpose(0, 2, 1) @ spokes
        planes = np.linalg.eigh(scatters)[1][..., 0]
        errors = np.abs(np.einsum("nkc,nc->nk", spokes, planes)) / _MOST_OFF_PLANE
        weights = is_near / (1 + errors**2).astype(np.float32)
    cosines = (planes * normals).sum(1)
    agree = is_near & (errors < 1)
    is_true = agree[:, 0] & (agree.mean(1) > 0.6) & (np.abs(cosines) > 0.7)
    return Patches(centres, planes * np.sign(cosines)[:, None]), is_true


def _away_from_edges(patches: Patches, rough: Patches, sigma: float) -> Patches:
    """Those that face as the rough surface round them does. A plane would overshoot an edge."""
    pairs = KDTree(patches.centres).sparse_distance_matrix(
        KDTree(rough.centres), 2 * sigma, output_type="coo_matrix"
    )
    pairs.data = np.exp(-0.5 * (pairs.data / sigma) ** 2)
    around = pairs @ rough.normals
    lengths = np.linalg.norm(around, axis=1)
    return patches.select((around * patches.normals).sum(1) > _LEAST_COSINE * lengths)


def _blend_in(samples: SparseGrid, patches: Patches, unit: float, truncation: float) -> None:
    """`patches` are in box coordinates."""
    grid = samples.grid
    near = _REACH * unit
    far = max(_FAR_REACH * truncation, near)
    for key, block in list(samples.blocks.items()):
        lines = grid.origin[:, None] + grid.voxel * (BLOCK * np.c_[list(key)] + np.arange(BLOCK))
        gaps = np.abs(patches.centres - lines.mean(1)).max(1) - grid.voxel * BLOCK / 2
        sums = _plane_sums(patches.select(gaps < 4 * near), lines, near)
        sums += _FAR_WEIGHT * _plane_sums(patches.select(gaps < 4 * far), lines, far)
        depths, weights = sums
        samples.put(key, (depths / truncation + _GRID_WEIGHT * block) / (weights + _GRID_WEIGHT))


def _plane_sums(patches: Patches, lines: np.ndarray, sigma: float) -> np.ndarray:
    """(2, X, Y, Z), where `lines` (3, BLOCK) cross: the sums of weight × depth, and of weights.

    Gaussians and planes both separate by axis, so each sum over the patches is a matrix product.
    """
    offsets = (patches.centres.T[:, None] - lines[..., None]).astype(np.float32)
    x, y, z = np.exp(-0.5 * (offsets / sigma) ** 2).clip(min=1e-9)
    under_x, under_y, under_z = offsets * patches.normals.T[:, None]
    flat = x[:, None] * y
    depths = (flat * (under_x[:, None] + under_y)) @ z.T + flat @ (z * under_z).T
    return np.stack([depths, flat @ z.T])
