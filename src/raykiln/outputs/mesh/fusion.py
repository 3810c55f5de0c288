"""The surface as the consensus of rendered depth maps. It needs no density, so any model will do.

This is the truncated signed distance of Curless and Levoy 1996, "A Volumetric Method for Building
Complex Models from Range Images". As there, holes are closed by taking unseen space for solid.
"""

import dataclasses
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.bounds import as_vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox
from raykiln.outputs.mesh.depth_maps import (
    DepthMaps,
    Hits,
    Votes,
    cropped_to,
    depth_cameras,
    render_depth,
    viewpoints,
)
from raykiln.outputs.mesh.grid import BLOCK, Grid, SparseGrid
from raykiln.protocols import Renderer, Volume
from raykiln.runtime.progress import track

_VIEWS = 64
_VOXELS_PER_PIXEL = 1.5
_TRUNCATION_IN_VOXELS = 5
_LEAST_WEIGHT = 1.5
"""One view alone is no consensus."""
_HIDDEN_WEIGHT = 0.1
"""A view that cannot see a point votes this much for solid, so that the odd view through a shiny
or thin wall does not hollow the subject out."""
_PROBE_STRIDE = 4
_TRUNCATION_IN_NOISE = 5
"""Splats of a shiny or plain surface lie scattered about it. The truncation must span them."""
_MOST_WIDENING = 4
_COMPARED_ANGLE = math.radians(30)
_COMPARED_POINTS = 2000


def fuse_depth(
    model: Renderer, grid: Grid, box: UprightBox, closed: bool
) -> tuple[SparseGrid, DepthMaps]:
    """If `closed`, what no camera sees is solid. If not, it is unknown, and the mesh has holes."""
    sources = viewpoints(model.scene_info, _VIEWS)
    cameras, pixel = depth_cameras(sources, box.bounds(), _VOXELS_PER_PIXEL * grid.voxel)
    march_step = model.step_size if isinstance(model, Volume) else 0
    truncation = _TRUNCATION_IN_VOXELS * max(grid.voxel, pixel / _VOXELS_PER_PIXEL, march_step)
    grown = dataclasses.replace(box, size=as_vector(np.add(box.size, 2 * truncation)))
    cameras = [cropped_to(camera, grown.corners()) for camera in cameras]

    depths = []
    probes = []
    near_surface = np.zeros(grid.blocks, bool)
    for hits in render_depth(model, cameras, box.bounds()):
        if isinstance(model, Volume):
            _sharpen(model, hits, truncation)
        depths.append(hits.z_depth())
        points = hits.points().cpu().numpy()
        _mark_blocks(near_surface, grid, points, truncation)
        some = points[:: len(points) // _COMPARED_POINTS + 1]
        probes.append(some[box.contains(some)])
    widening = 0.0
    if not isinstance(model, Volume):
        wanted = _TRUNCATION_IN_NOISE * _depth_noise(cameras, depths, probes)
        widening = min(max(wanted - truncation, 0), (_MOST_WIDENING - 1) * truncation)
    truncation += widening
    maps = DepthMaps(sources, cameras, depths, truncation / 2)

    samples = SparseGrid(grid, closed)
    least_weight = min(_LEAST_WEIGHT, len(cameras) / 2)
    keys = [key for key in np.ndindex(*grid.blocks) if closed or near_surface[key]]
    for key in track(keys, "Fusing depth"):
        if not near_surface[key]:
            coarse = _with_unseen_solid(maps.votes(grid.points(key, _PROBE_STRIDE, 1), truncation))
            if (coarse > 0).all() or (coarse < 0).all():
                samples.put(key, np.full(BLOCK**3, np.sign(coarse[0])))
                continue
        votes = maps.votes(grid.points(key), truncation)
        samples.put(key, _with_unseen_solid(votes) if closed else _seen(votes, least_weight))
    if closed and widening:  # detail that is finer than the noise is only pits and spurs
        samples = samples.blurred(widening / 4 / grid.voxel)
    return samples, maps


def _depth_noise(cameras: list[Camera], depths: list[Tensor], hits: list[np.ndarray]) -> float:
    """How far one view sees past the points that another hit: the upper quartile.

    Only seeing past a point shows an error. A view that stops short may be blocked by something.
    """
    forwards = np.array([camera.forward for camera in cameras])
    gaps = [torch.zeros(1)]
    for forward, points in zip(forwards, hits, strict=True):
        other = int(np.abs(forwards @ forward - math.cos(_COMPARED_ANGLE)).argmin())
        camera = cameras[other]
        x, y, depth = camera.project(torch.from_numpy(points))
        shown = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
        gap = depths[other][y[shown].long(), x[shown].long()] - depth[shown]
        gaps.append(gap[(gap > 0) & gap.isfinite()])
    return float(torch.cat(gaps).quantile(0.75))


def _seen(votes: Votes, least_weight: float) -> np.ndarray:
    return votes.totals / np.where(votes.weights >= least_weight, votes.weights, np.nan)


def _with_unseen_solid(votes: Votes) -> np.ndarray:
    # The hidden views' say fades as real votes come in, or it would fatten every surface.
    solid = np.maximum(_HIDDEN_WEIGHT * votes.hidden - votes.weights / 4, 0)
    weights = votes.weights + solid
    return np.where(weights > 0, (votes.totals + solid) / weights.clip(min=1e-9), np.float32(-1))


def _sharpen(model: Volume, hits: Hits, truncation: float) -> None:
    """Look again just round each mean depth. Between two surfaces there is nothing to find."""
    hit = hits.distance.isfinite()
    if not hit.any():
        return
    near = (hits.distance[hit] - 2 * truncation).clamp_min(0)
    far = hits.distance[hit] + 2 * truncation
    _, opacity, distance = model.trace(hits.rays.select(hit), near, far)
    hits.distance[hit] = torch.where(opacity > 0.25, distance / opacity, math.nan)


def _mark_blocks(marks: np.ndarray, grid: Grid, points: np.ndarray, truncation: float) -> None:
    """Mark the blocks that lie within the truncation of any of these world points."""
    margin = min(truncation / grid.voxel, BLOCK / 2)
    indices = (points @ grid.axes.T - grid.origin) / grid.voxel
    indices = indices[((indices > -margin) & (indices < grid.shape + margin)).all(1)]
    ends = ((indices + shift) // BLOCK for shift in (-margin, margin))
    low, high = (end.clip(0, grid.blocks - 1).astype(np.int32).T for end in ends)
    for corner in itertools.product(*zip(low, high, strict=True)):
        marks[corner] = True
