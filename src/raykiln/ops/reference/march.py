import torch
from torch import Tensor

from raykiln.geometry.bounds import contract, cross_box
from raykiln.geometry.camera import Rays
from raykiln.ops.march import Lattice, Samples


def march(rays: Rays, jitter: Tensor, spans: Tensor, lattice: Lattice) -> Samples:
    enter, leave = cross_box(*rays, *lattice.box)
    t = enter[:, None] + lattice.edges[:-1] + jitter[:, None] * lattice.edges.diff()
    inside = (t > spans[:, :1]) & (t < torch.minimum(leave, spans[:, 1])[:, None])
    owners, steps = inside.nonzero(as_tuple=True)
    points = rays.origins[owners] + rays.directions[owners] * t[owners, steps, None]
    kept = lattice.contains(contract(points, lattice.shell))
    every_ray = torch.arange(len(jitter) + 1, device=jitter.device)
    return Samples(torch.searchsorted(owners[kept], every_ray), steps[kept])
