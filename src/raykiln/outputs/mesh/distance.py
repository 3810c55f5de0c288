"""The surface of a model that has a signed distance: where that is zero."""

import numpy as np
import torch

from raykiln.outputs.mesh.grid import BLOCK, Grid, Key, SparseGrid
from raykiln.protocols import Surface
from raykiln.runtime.progress import track

_RANGE_VOXELS = 4
"""Samples hold the distance this far from the surface."""
_PROBE_STRIDE = 4
_PROBE_VOXELS = 2 * _PROBE_STRIDE
"""A block whose probes are all this far from the surface has none of it, with room for error."""


def sample_distance(model: Surface, grid: Grid, closed: bool) -> SparseGrid:
    def voxels_outside(points: np.ndarray) -> np.ndarray:
        distances = model.signed_distance(torch.from_numpy(points).to(model.compute.device))
        return distances.cpu().numpy() / np.float32(grid.voxel)

    def block(key: Key) -> np.ndarray:
        probes = voxels_outside(grid.points(key, _PROBE_STRIDE, rim=1))
        if probes.min() > _PROBE_VOXELS or probes.max() < -_PROBE_VOXELS:
            return np.full(BLOCK**3, probes[0])
        return voxels_outside(grid.points(key))

    samples = SparseGrid(grid, closed)
    for key in track(list(np.ndindex(*grid.blocks)), "Sampling the distance"):
        samples.put(key, -block(key) / _RANGE_VOXELS)
    return samples
