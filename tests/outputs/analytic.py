"""A Model whose density, depth and colour come from the demo's solids, with no training."""

import numpy as np
import torch

from raykiln.demo_scene import demo_cameras
from raykiln.demo_scene.tracer import distance_to, first_hits
from raykiln.geometry.bounds import Bounds
from raykiln.protocols import SceneInfo, Traced
from raykiln.runtime.devices import choose_compute
from raykiln.volume.field import Field
from raykiln.volume.model import Model

CELLS = 48
REACH = 1.2
FALLOFF = 0.002
"""The density is 100 at the surface, and falls by a factor of e in this distance."""


def colour_at(points):
    return 0.5 + 0.4 * points


class SolidField(Field):
    """Dense in a skin, and under that as full of holes as a trained field."""

    def __init__(self, solids):
        super().__init__()
        self.solids = solids

    def density(self, points):
        distance = torch.from_numpy(distance_to(self.solids, points.numpy()))
        holes = (distance < -0.04) & (torch.sin(25 * points).sum(1) > 0)
        return 100 * torch.exp((-distance / FALLOFF).clamp_max(6)) * ~holes, points

    def colour(self, features, directions, frame):
        return colour_at(features)


class AnalyticModel(Model):
    step_size = 0.005
    rays_per_chunk = 1 << 16

    def __init__(self, solids, views=16, size=128, unbounded=False):
        cameras = tuple(demo_cameras("train", views, size))
        scene_info = SceneInfo(Bounds.around((0, 0, 0), REACH, unbounded), (0, 0, 1), cameras)
        super().__init__(SolidField(solids), scene_info, choose_compute("cpu"))
        side = 2 * REACH / CELLS
        centres = (np.indices((CELLS,) * 3).reshape(3, -1).T + 0.5) * side - REACH
        self.cells = torch.from_numpy(distance_to(solids, centres) < side).view((CELLS,) * 3)

    def occupied(self, points):
        x, y, z = ((points + REACH) * (CELLS / 2 / REACH)).long().clamp(0, CELLS - 1).T
        return self.cells[x, y, z]

    def trace_chunk(self, rays, spans):
        near, far = spans.T
        starts = rays.origins + near[:, None] * rays.directions
        columns = (vectors.T.contiguous().numpy() for vectors in (starts, rays.directions))
        distance = near + torch.from_numpy(first_hits(self.field.solids, *columns)[0])
        hit = distance < far
        distance = torch.where(hit, distance, 0)
        colour = colour_at(rays.origins + distance[:, None] * rays.directions)
        return Traced(colour * hit[:, None], hit.float(), distance)
