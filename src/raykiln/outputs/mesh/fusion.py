"""The surface as the consensus of rendered depth maps, for real captures, where density is noisy.

This is Curless and Levoy's truncated signed distance, kept only near the points that rays hit.
"""

import itertools
import math

import numpy as np
import torch

from raykiln.geometry.bounds import Bounds
from raykiln.outputs.mesh.depth_maps import DepthMaps, Sighting, sight, survey_cameras
from raykiln.outputs.mesh.volume import BLOCK, Grid, SparseGrid
from raykiln.protocols import Volume
from raykiln.runtime.progress import track

_VIEWS = 64
_VOXELS_PER_PIXEL = 1.5
_REACH_IN_VOXELS = 5
_LEAST_WEIGHT = 1.5
"""One view alone is no consensus."""


def _sharpen(model: Volume, sighting: Sighting, reach: float) -> Sighting:
    """Look again just round each mean depth. Between two surfaces there is nothing to find."""
    hit = sighting.distance.isfinite()
    rough = sighting.distance[hit]
    near, far = (rough - 2 * reach).clamp_min(0), rough + 2 * reach
    _, opacity, distance = model.trace(sighting.rays.select(hit), near, far)
    sighting.distance[hit] = torch.where(opacity > 0.25, distance / opacity, math.nan)
    return sighting


def _mark_blocks(near_surface: np.ndarray, grid: Grid, points: np.ndarray, reach: float) -> None:
    margin = min(reach / grid.voxel, BLOCK / 2)
    indices = (points - grid.origin) / grid.voxel
    indices = indices[((indices > -margin) & (indices < grid.shape + margin)).all(1)]
    ends = ((indices + shift) // BLOCK for shift in (-margin, margin))
    low, high = (end.clip(0, grid.blocks - 1).astype(np.int32).T for end in ends)
    for corner in itertools.product(*zip(low, high, strict=True)):
        near_surface[corner] = True


def fused_volume(model: Volume, grid: Grid, box: Bounds) -> SparseGrid:
    cameras, pixel = survey_cameras(model, box, _VIEWS, _VOXELS_PER_PIXEL * grid.voxel)
    reach = _REACH_IN_VOXELS * max(grid.voxel, pixel / _VOXELS_PER_PIXEL, model.step_size)
    depths, near_surface = [], np.zeros(grid.blocks, bool)
    for rough in sight(model, cameras, box):
        sighting = _sharpen(model, rough, reach)
        depths.append(sighting.z_depth())
        _mark_blocks(near_surface, grid, sighting.points().cpu().numpy(), reach)

    maps, volume = DepthMaps(cameras, depths), SparseGrid(grid, closed=False)
    least_weight = min(_LEAST_WEIGHT, len(cameras) / 2)
    for key in track([tuple(key) for key in np.argwhere(near_surface).tolist()], "Fusing depth"):
        totals, weights = maps.votes(grid.lattice(key), reach)
        volume.put(key, totals / np.where(weights >= least_weight, weights, np.nan))
    return volume
