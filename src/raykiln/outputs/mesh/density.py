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
from raykiln.outputs.mesh.depth_maps import DepthMaps, sight, survey_cameras
from raykiln.outputs.mesh.volume import Grid, Key, SparseGrid
from raykiln.protocols import SceneInfo, Volume
from raykiln.runtime.progress import track

_VIEWS = 48
_PIXELS_ACROSS = 160
_LEVEL_PROBES_PER_VIEW = 2000
_LEVEL_SHARE = 0.1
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
    subject = model.scene_info.bounds
    cameras, _ = survey_cameras(model, subject, _VIEWS, 2 * subject.radius / _PIXELS_ACROSS)
    maps, densities = [], []
    for sighting in sight(model, cameras, box):
        maps.append(sighting.z_depth())
        points = sighting.points()
        points = points[:: len(points) // _LEVEL_PROBES_PER_VIEW + 1]
        if len(points := points[model.occupied(points.contiguous())]):
            densities.append(model.field.density(points)[0].cpu())
    found = torch.cat([torch.empty(0), *densities])
    return DepthMaps(cameras, maps), found[found > 0]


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
    return given or float(np.clip(haze, _LEVEL_SHARE * usual, usual))


def density_volume(model: Volume, grid: Grid, maps: DepthMaps, level: float) -> SparseGrid:
    def buried(points: np.ndarray) -> np.ndarray:
        return maps.burial(points, -grid.voxel) / grid.voxel

    def occupied(points: np.ndarray) -> np.ndarray:
        return model.occupied(torch.from_numpy(points).to(model.compute.device)).cpu().numpy()

    def worth_sampling(key: Key) -> bool:
        spacing = 2 * model.scene_info.bounds.radius / _OCCUPANCY_PROBES_ACROSS / grid.voxel
        stride = 2 ** int(np.clip(math.log2(spacing), 1, 3))
        probes = grid.lattice(key, stride, rim=1)
        return bool(occupied(probes).any() or (buried(probes) > 0).any())

    volume, keys = SparseGrid(grid, closed=True), list(np.ndindex(*grid.blocks))
    keys = [key for key in track(keys, "Finding occupied space") if worth_sampling(key)]
    for first in track(range(0, len(keys), _BLOCKS_AT_ONCE), "Sampling density"):
        batch = keys[first : first + _BLOCKS_AT_ONCE]
        points = np.concatenate([grid.lattice(key) for key in batch])
        values = buried(points)
        if len(asked := np.flatnonzero((values < 1) & occupied(points))):
            density, _ = model.field.density(
                torch.from_numpy(points[asked]).to(model.compute.device)
            )
            above = (density / level).log().nan_to_num(-_LOG_RANGE) / _LOG_RANGE
            values[asked] = np.maximum(values[asked], above.cpu().numpy())
        for key, block in zip(batch, np.split(values, len(batch)), strict=True):
            volume.put(key, block)
    return volume
