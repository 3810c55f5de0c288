"""What lies outside a tree's box, painted on a sphere round it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from raykiln.geometry.camera import Rays


@dataclass(frozen=True, eq=False)
class Panorama:
    pixels: Tensor
    """uint8 (H, W, 3), equirectangular about the world's z axis."""
    sphere: Tensor
    """float32 (4,): its centre and radius, in the world."""

    def texture(self) -> Tensor:
        """float32 (1, 3, H, W + 2), with a wrapped column at each side, for `look_up`."""
        wrapped = torch.cat([self.pixels[:, -1:], self.pixels, self.pixels[:, :1]], dim=1)
        return (wrapped / 255).permute(2, 0, 1)[None]


def landing(rays: Rays, sphere: Tensor) -> tuple[Tensor, Tensor]:
    """(u, v) in [0, 1] at which rays leave the sphere, or pass closest to it."""
    origins = (rays.origins - sphere[:3]).T.contiguous()
    directions = rays.directions.T.contiguous()
    along = (origins * directions).sum(0)
    half_chord = (along.square() - origins.square().sum(0) + sphere[3] ** 2).clamp_min(0).sqrt()
    x, y, z = origins + directions * (half_chord - along)
    return torch.atan2(y, x) / math.tau + 0.5, torch.atan2((x * x + y * y).sqrt(), z) / math.pi


def look_up(texture: Tensor, sphere: Tensor, rays: Rays) -> Tensor:
    """sRGB (N, 3)."""
    u, v = landing(rays, sphere)
    width = texture.shape[-1]
    places = torch.stack([(2 * u - 1) * (1 - 2 / width), 2 * v - 1], dim=-1)[None, None]
    return grid_sample(texture, places, padding_mode="border", align_corners=False)[0, :, 0].T
