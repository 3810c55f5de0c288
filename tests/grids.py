"""Small hash-grid models with random weights, and rays for them."""

import dataclasses

import torch

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera, Rays
from raykiln.methods.ngp.field import new_field
from raykiln.methods.ngp.model import GridModel
from raykiln.ops.fused import Batch
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.volume.marched import MarchedModel
from raykiln.volume.recipe import FieldShape, Learning, Marching, Recipe

REFERENCE = Compute(torch.device("cpu"), "reference")
HEADS = {
    "mlp": (1, None, False),
    "codes": (2, None, True),
    "sh0": (1, 0, False),
    "sh2": (1, 2, False),
    "sh4": (1, 4, False),
    "sg17": (1, None, False),
}
"""Hidden layers, SH degree, appearance codes. The last has 17 spherical Gaussians."""
CENTRE = torch.tensor([1.0, 2, 3])


def random_model(head, unbounded, compute=REFERENCE, batch=8192, widest_footprint=0.0):
    """The same model for any `compute`: on the fast path, or for the reference on autograd."""
    layers, degree, appearance = HEADS[head]
    shape = FieldShape(4, 10, 4, 24, 64, layers, layers, degree, appearance, 4.0, widest_footprint)
    shape = dataclasses.replace(shape, sg_lobes=17 if head == "sg17" else None)
    marching = Marching(16, 0.06, 0.06, 0.8, 0.1, 0.1, 0.5, 2.0, 0.03, 0.7, 0.1, 0.1)
    learning = Learning(0.01, 0.01, batch, 1.0, 0.02, 0.1, 0.5, 1.5 * unbounded)
    bounds = Bounds((-1, 0.5, 1), (3, 3.5, 5), unbounded)
    scene_info = SceneInfo(bounds, (0, 0, 1), (Camera.looking_at((1, 2, -2), CENTRE.tolist()),) * 3)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        field = new_field(shape, bounds, 3, compute)
        for value in field.parameters():
            value.data.copy_(torch.randn(value.shape) * (2 if value is field.table else 0.18))
        cells = (torch.rand(16**3) < 0.5).nonzero()[:, 0].int()
    kind = MarchedModel if compute.backend == "reference" else GridModel
    model = kind(field, Recipe(shape, marching, learning), cells, scene_info, compute)
    model.load_state_dict({**model.state_dict(), "occupancy.threshold": torch.tensor(3.0)})
    return model


def random_batch(count):
    random = torch.Generator().manual_seed(count)
    origins = torch.randn(count, 3, generator=random) * 2
    directions = torch.nn.functional.normalize(torch.randn(count, 3, generator=random) - origins)
    jitter, weights = torch.rand(2, count, generator=random)
    targets, backgrounds = torch.rand(2, count, 3, generator=random)
    frames = torch.randint(3, (count,), generator=random, dtype=torch.int32)
    rays = Rays(origins + CENTRE, directions)
    return Batch(rays, frames, jitter, targets, backgrounds, weights / max(count, 1))
