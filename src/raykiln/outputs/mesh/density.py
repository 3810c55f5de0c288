"""The surface as one level of density, for an isolated object.

Training says nothing of what no camera sees, and leaves it full of bubbles. So whatever lies
under the surface in every depth map is taken as solid.
"""

import math

import numpy as np
import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds
from raykiln.outputs.mesh.depth_maps import DepthMaps, depth_cameras, render_depth, viewpoints
from raykiln.outputs.mesh.grid import Grid, Key, SparseGrid
from raykiln.protocols import SceneInfo, Volume
from raykiln.runtime.progress import track

_VIEWS = 48
_PIXELS_ACROSS = 160
_LEVEL_PROBES_PER_VIEW = 2000
_LEVEL_FRACTION = 0.1
"""Of the median density where rays stop. That is under the surface, and more than thin or glossy
parts ever reach."""
_HAZE = 6.0
"""A field that has hardly been trained fills its box with up to this density, per box radius."""
_LOG_RANGE = 4.0
"""The logarithm of density is nearly linear across a surface, within this of the level's."""
_OCCUPANCY_PROBES_ACROSS = 256
_BLOCKS_AT_ONCE = 8


def survey(model: Volume, box: Bounds) -> tuple[DepthMaps, Tensor]:
    """Depth maps, and a sample of the densities where rays stop."""
    bounds = model.scene_info.bounds
    sources = viewpoints(model.scene_info, _VIEWS)
    cameras, pixel = depth_cameras(sources, bounds, 2 * bounds.radius / _PIXELS_ACROSS)
    maps = []
    densities = []
    for hits in render_depth(model, cameras, box):
        maps.append(hits.z_depth())
        points = hits.points()
        points = points[:: len(points) // _LEVEL_PROBES_PER_VIEW + 1]
        if len(points := points[model.occupied(points.contiguous())]):
            densities.append(model.field.density(points)[0].cpu())
    found = torch.cat([torch.empty(0), *densities])
    return DepthMaps(sources, cameras, maps, 2 * pixel), found[found > 0]


def choose_level(densities: Tensor, scene_info: SceneInfo, given: float | None) -> float:
    """Levels and densities are per unit of model space."""
    usual = densities.median().item()
    if given is not None and given > densities.max():
        unit = scene_info.placement.unit
        raise RaykilnError(
            f"No surface reaches --level {given / unit:g}: where rays stop, the density is about "
            f"{usual / unit:.3g}. Give less, or leave --level out."
        )
    haze = _HAZE / scene_info.bounds.radius
    return given or float(np.clip(haze, _LEVEL_FRACTION * usual, usual))


def sample_density(model: Volume, grid: Grid, maps: DepthMaps, level: float) -> SparseGrid:
    bounds = model.scene_info.bounds
    # Beyond its own box a bounded model only repeats the box's faces. And in any model, what lies
    # out there in the subject's shadow is in too few pictures to be called solid.
    margin = grid.voxel / 100
    centre = bounds.centre.astype(np.float32)
    half_size = (bounds.size / 2 + margin).astype(np.float32)

    def in_bounds(points: np.ndarray) -> np.ndarray:
        x, y, z = (np.abs(points - centre) <= half_size).T
        return x & y & z

    def buried(points: np.ndarray) -> np.ndarray:
        depths = maps.depth_under_surface(points, -grid.voxel) / grid.voxel
        return np.where(in_bounds(points), depths, np.float32(-1))

    def occupied(points: np.ndarray) -> np.ndarray:
        sampled = model.occupied(torch.from_numpy(points).to(model.compute.device)).cpu().numpy()
        return sampled if bounds.unbounded else sampled & in_bounds(points)

    def worth_sampling(key: Key) -> bool:
        spacing = 2 * model.scene_info.bounds.radius / _OCCUPANCY_PROBES_ACROSS / grid.voxel
        stride = 2 ** int(np.clip(math.log2(spacing), 1, 3))
        probes = grid.points(key, stride, rim=1)
        return bool(occupied(probes).any() or (buried(probes) > 0).any())

    samples = SparseGrid(grid, closed=True)
    keys = list(np.ndindex(*grid.blocks))
    keys = [key for key in track(keys, "Finding occupied space") if worth_sampling(key)]
    for first in track(range(0, len(keys), _BLOCKS_AT_ONCE), "Sampling density"):
        batch = keys[first : first + _BLOCKS_AT_ONCE]
        points = np.concatenate([grid.points(key) for key in batch])
        values = buried(points)
        if len(asked := np.flatnonzero((values < 1) & occupied(points))):
            density, _ = model.field.density(
                torch.from_numpy(points[asked]).to(model.compute.device)
            )
            above = (density / level).log().nan_to_num(-_LOG_RANGE) / _LOG_RANGE
            values[asked] = np.maximum(values[asked], above.cpu().numpy())
        for key, block in zip(batch, np.split(values, len(batch)), strict=True):
            samples.put(key, block)
    return samples
