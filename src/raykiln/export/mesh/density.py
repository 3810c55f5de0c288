"""The surface as one level of density, for an isolated object.

Training says nothing of what no camera sees, and leaves it full of bubbles. So whatever lies
well under the surface in every depth map is taken as solid.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raykiln.errors import RaykilnError
from raykiln.export.mesh.depth_maps import DepthMaps, sight, survey_cameras
from raykiln.export.mesh.volume import Grid, Key, Volume
from raykiln.geometry.bounds import Bounds
from raykiln.models.model import Model
from raykiln.runtime.progress import track

_VIEWS = 48
_PIXELS_ACROSS = 160
_LEVEL_PROBES_PER_VIEW = 2000
_LEVEL_QUANTILE = 0.3
"""Below the median, because thin parts are fainter than walls and would break up."""
_LOG_RANGE = 4.0
"""The logarithm of density is nearly linear across a surface, within this of the level's."""
_OCCUPANCY_PROBES_ACROSS = 256
_BLOCKS_AT_ONCE = 8


def survey(model: Model, box: Bounds) -> tuple[DepthMaps, float, Tensor]:
    """Depth maps that err on the far side, their pixels' span, and densities where rays stop."""
    subject = model.staging.bounds
    cameras, pixel = survey_cameras(model, subject, _VIEWS, 2 * subject.radius / _PIXELS_ACROSS)
    maps, densities = [], []
    for sighting in sight(model, cameras, box):
        maps.append(functional.max_pool2d(sighting.z_depth()[None], 3, stride=1, padding=1)[0])
        points = sighting.points()
        points = points[:: len(points) // _LEVEL_PROBES_PER_VIEW + 1]
        if len(points := points[model.occupied(points.contiguous())]):
            densities.append(model.field.density(points)[0].cpu())
    found = torch.cat([torch.empty(0), *densities])
    return DepthMaps(cameras, maps), pixel, found[found > 0]


def choose_level(densities: Tensor, given: float | None) -> float:
    measured = densities.quantile(_LEVEL_QUANTILE).item()
    if given is not None and given > densities.max():
        raise RaykilnError(
            f"No surface reaches --level {given:g}: where rays stop, the density is about "
            f"{measured:.3g}. Leave --level out to use that."
        )
    return given or measured


def density_volume(model: Model, grid: Grid, maps: DepthMaps, pixel: float, level: float) -> Volume:
    skin, ramp = pixel + model.step, grid.voxel

    def buried(points: np.ndarray) -> np.ndarray:
        return (maps.burial(points, skin - ramp) - skin) / ramp

    def occupied(points: np.ndarray) -> np.ndarray:
        return model.occupied(torch.from_numpy(points).to(model.compute.device)).cpu().numpy()

    def worth_sampling(key: Key) -> bool:
        spacing = 2 * model.staging.bounds.radius / _OCCUPANCY_PROBES_ACROSS / grid.voxel
        stride = 2 ** int(np.clip(math.log2(spacing), 1, 3))
        probes = grid.lattice(key, stride, rim=1)
        return bool(occupied(probes).any() or (buried(probes) > 0).any())

    volume, keys = Volume(grid, closed=True), list(np.ndindex(*grid.blocks))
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
