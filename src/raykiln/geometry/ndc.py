"""Normalised device coordinates (NDC): Mildenhall et al., "NeRF" (2020), appendix C.

They map one camera's frustum, from a near plane out to infinity, to the cube from -1 to 1. The map
is projective, so rays stay straight. x and y are places in the camera's picture, with y up, and z
is 1 - 2 near / depth. *Local* space has OpenGL's camera axes (right, up, back), and `near` as its
unit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Rays

_FARTHEST = 1e4
"""What stands for infinity, in local units."""
_OUT_OF_REACH = -1e6
"""The z of a ray that must meet nothing."""


class NdcRays(NamedTuple):
    rays: Rays
    """In NDC, from where they pass the near plane or from their origins if those are beyond it."""
    views: Tensor
    """(N, 3): their directions in local space, on which colours depend."""
    start: Tensor
    """(N,): the world distance to where they begin."""
    speed: Tensor
    """(N,): NDC units in a world unit, at that place."""
    recession: Tensor
    """(N,): the fraction by which the depth grows in a world unit, at that place."""

    def world_distance(self, distance: Tensor) -> Tensor:
        """(N,) from the world rays' origins, to the points that are `distance` along `rays`."""
        slowed = torch.maximum(self.speed - distance * self.recession, self.speed / _FARTHEST)
        return self.start + distance / slowed


@dataclass(frozen=True, eq=False)
class Ndc:
    world_from_camera: np.ndarray
    """float64 (4, 4), rigid, with OpenCV's axes as every camera has."""
    width: float
    height: float
    focal: float
    """In pixels. Only their ratios matter."""
    near: float
    """In world units."""

    @property
    def position(self) -> np.ndarray:
        return self.world_from_camera[:3, 3]

    @property
    def axes(self) -> np.ndarray:
        """(3, 3): its rows are local space's axes, in the world."""
        return self.world_from_camera[:3, :3].T * [[1], [-1], [-1]]

    @property
    def gains(self) -> tuple[float, float]:
        """What x / depth and y / depth are multiplied by."""
        return 2 * self.focal / self.width, 2 * self.focal / self.height

    def turned(self, directions: Tensor) -> Tensor:
        """World directions (N, 3) in local space."""
        return directions @ directions.new_tensor(self.axes.T)

    def to_local(self, points: Tensor) -> Tensor:
        return self.turned(points - points.new_tensor(self.position)) / self.near

    def to_world(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Points (N, 3) of NDC in the world, and the world length (N,) of a unit of z at each."""
        depth = 2 / (1 - points[:, 2:]).clamp_min(2 / _FARTHEST)
        sight = points / points.new_tensor([*self.gains, 1])
        sight[:, 2] = -1
        offsets = (sight * (depth * self.near)) @ points.new_tensor(self.axes)
        return offsets + points.new_tensor(self.position), offsets.norm(dim=1) * depth[:, 0] / 2

    def warp(self, rays: Rays) -> NdcRays:
        """A ray that never passes the near plane is put where it meets nothing."""
        gain_x, gain_y = self.gains
        views = self.turned(rays.directions)
        x, y, z = self.to_local(rays.origins).T.contiguous()
        along_x, along_y, along_z = views.T.contiguous()
        start = torch.where(z > -1, (z + 1) / -along_z, 0)
        arrives = (start >= 0) & (start < _FARTHEST)
        start = torch.where(arrives, start, 0)
        disparity = 1 / (-z).clamp_min(1)
        x = (x + start * along_x) * disparity
        y = (y + start * along_y) * disparity
        origins = gain_x * x, gain_y * y, torch.where(arrives, 1 - 2 * disparity, _OUT_OF_REACH)
        heading_x = gain_x * (along_x + x * along_z)
        heading_y = gain_y * (along_y + y * along_z)
        heading_z = -2 * disparity * along_z
        length = (heading_x.square() + heading_y.square() + heading_z.square()).sqrt()
        directions = heading_x / length, heading_y / length, heading_z / length
        return NdcRays(
            rays=Rays(torch.stack(origins, dim=1), torch.stack(directions, dim=1)),
            views=views,
            start=start * self.near,
            speed=length * disparity / self.near,
            recession=-along_z * disparity / self.near,
        )
