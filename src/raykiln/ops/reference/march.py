"""Marching in plain PyTorch: every march step of every ray is tested at once."""

import torch
from torch import Tensor

from raykiln.geometry.bounds import contract, cross_box
from raykiln.geometry.camera import Rays
from raykiln.ops.march import MarchGrid, Samples


def march(rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid) -> Samples:
    enter, leave = cross_box(*rays, *march_grid.box)
    t = enter[:, None] + march_grid.edges[:-1] + jitter[:, None] * march_grid.edges.diff()
    inside = (t > spans[:, :1]) & (t < torch.minimum(leave, spans[:, 1])[:, None])
    owners, steps = inside.nonzero(as_tuple=True)
    points = rays.origins[owners] + rays.directions[owners] * t[owners, steps, None]
    kept = march_grid.contains(contract(points, march_grid.shell))
    every_ray = torch.arange(len(jitter) + 1, device=jitter.device)
    return Samples(torch.searchsorted(owners[kept], every_ray), steps[kept])
