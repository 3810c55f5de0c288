"""A field given by a formula, and a model that renders it with no training."""

import torch

from raykiln.geometry.bounds import Bounds, cross_box
from raykiln.geometry.camera import Camera
from raykiln.geometry.harmonics import sh_colour
from raykiln.geometry.sphere import sphere_directions
from raykiln.protocols import SceneInfo, Traced
from raykiln.runtime.devices import choose_compute
from raykiln.volume.field import Field
from raykiln.volume.model import Model

CENTRE, RADII = torch.tensor([0.2, 0.0, -0.1]), torch.tensor([0.6, 0.4, 0.3])
WALL = 5.0


class Egg(Field):
    """An ellipsoid whose colour is of degree 1; with `walled`, inside a painted sphere."""

    def __init__(self, peak=60.0, walled=False):
        super().__init__()
        self.peak, self.walled = peak, walled

    def density(self, points):
        density = self.peak * torch.sigmoid(30 * (1 - ((points - CENTRE) / RADII).norm(dim=1)))
        return density + self.walled * self.peak * (points.norm(dim=1) > WALL), points

    def harmonics(self, points):
        near = points.norm(dim=1, keepdim=True) < WALL / 2
        constant = 5 * torch.sin(torch.where(near, 4, 1) * points)
        return torch.cat([constant[..., None], near[..., None] * torch.eye(3) * 1.5], dim=-1)

    def colour(self, features, directions, frame):
        return sh_colour(self.harmonics(features), directions)


class ShEgg(Egg):
    sh = Egg.harmonics


def cameras_round(count=30, size=48, lowest=-1.0):
    places = [3 * place for place in sphere_directions(count).numpy() if place[2] > lowest]
    return tuple(Camera.looking_at(place, (0, 0, 0), size=(size, size)) for place in places)


class EvenSteps(Model):
    step_size = 0.02

    def __init__(self, field, cameras=None):
        bounds = Bounds.around((0, 0, 0), 1, field.walled)
        scene_info = SceneInfo(bounds, (0, 0, 1), cameras_round() if cameras is None else cameras)
        super().__init__(field, scene_info, choose_compute("cpu"))

    def occupied(self, points):
        return torch.ones(len(points), dtype=torch.bool)

    def trace_chunk(self, rays, spans):
        """Steps through the box, then one where the ray meets the wall."""
        enter, _ = cross_box(*rays, -torch.ones(3), torch.ones(3))
        along = (rays.origins * rays.directions).sum(1)
        wall = (along**2 - rays.origins.square().sum(1) + (WALL + 0.01) ** 2).sqrt() - along
        t = torch.column_stack([enter[:, None] + (torch.arange(110) + 0.5) * self.step_size, wall])
        directions = rays.directions.repeat_interleave(t.shape[1], dim=0)
        points = rays.origins.repeat_interleave(t.shape[1], dim=0) + t.view(-1, 1) * directions
        density, features = self.field.density(points)
        depths = density.view_as(t) * self.step_size * ((t >= spans[:, :1]) & (t <= spans[:, 1:]))
        depths[:, -1] *= 10
        weights = torch.exp(depths - depths.cumsum(1)) * (1 - torch.exp(-depths))
        colours = self.field.colour(features, directions, None).view(*t.shape, 3)
        return Traced((weights[..., None] * colours).sum(1), weights.sum(1), (weights * t).sum(1))
