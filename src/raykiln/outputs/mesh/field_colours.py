"""Vertex colours from a radiance field, by a short ray through the surface at each vertex."""

import numpy as np
import torch
from torch.nn import functional

from raykiln.geometry import paths
from raykiln.geometry.camera import Rays
from raykiln.protocols import Volume
from raykiln.runtime.progress import track

_VERTICES_AT_ONCE = 1 << 16
_VIEWS = 64
_FAINT = 0.02


def field_colours(
    model: Volume, vertices: np.ndarray, normals: np.ndarray, voxel: float
) -> np.ndarray:
    """uint8 (V, 3). Each vertex is seen from among the cameras that face it.

    Straight down its normal may be a direction that the field never learned.
    """
    device = model.compute.device
    colours = np.empty(vertices.shape, np.uint8)
    centre = model.scene_info.bounds.centre
    cameras, _ = paths.spread_out(model.scene_info.cameras, _VIEWS)
    eyes = [camera.position - centre for camera in cameras]
    to_eyes = functional.normalize(torch.tensor(np.array(eyes), dtype=torch.float32, device=device))
    above = max(1.5 * voxel, 2 * model.step_size)
    for start in track(range(0, len(vertices), _VERTICES_AT_ONCE), "Colouring"):
        part = slice(start, start + _VERTICES_AT_ONCE)
        points = torch.from_numpy(vertices[part]).to(device)
        outward = torch.from_numpy(normals[part]).to(device)
        preference = torch.softmax(8 * outward @ to_eyes.T, dim=1)
        directions = functional.normalize(-preference @ to_eyes - 1e-3 * outward)
        near = points.new_zeros(len(points))
        rays = Rays(points - above * directions, directions)
        gathered, opacity, _ = model.trace(rays, near, near + 3 * above)
        colour = gathered / opacity[:, None]
        if (faint := opacity < _FAINT).any():
            _, features = model.field.density(points[faint])
            colour[faint] = model.field.colour(features, directions[faint], None)
        colours[part] = (255 * colour.nan_to_num().clamp(0, 1)).round().cpu().numpy()
    return colours
