import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.ndc import Ndc

CAMERA = Camera.looking_at((3, -2, 1), (0, 0.5, 0), up=(0.3, 0, 1), size=(40, 30), fov_degrees=60)
NDC = Ndc(CAMERA.world_from_camera, 40, 30, CAMERA.fx, near=1.5)


def projected(points):
    """By way of the camera's own projection."""
    x, y, depth = CAMERA.project(points)
    return torch.stack([x / 20 - 1, 1 - y / 15, 1 - 2 * NDC.near / depth], dim=1)


@given(seed=st.integers(0, 1000))
def test_a_warped_ray_passes_through_the_images_of_its_points(seed):
    random = torch.Generator().manual_seed(seed)
    origins, targets = torch.randn(2, 40, 3, generator=random, dtype=torch.float64)
    origins = 3 * origins + torch.tensor(CAMERA.position) / 2  # before the near plane, and beyond
    targets = targets.clamp(-1, 1)
    distances = (targets - origins).norm(dim=1)
    warped = NDC.warp(Rays(origins, (targets - origins) / distances[:, None]))
    offsets = projected(targets) - warped.rays.origins
    along = offsets.norm(dim=1)
    torch.testing.assert_close(offsets / along[:, None], warped.rays.directions)
    torch.testing.assert_close(warped.world_distance(along), distances)


@given(seed=st.integers(0, 1000))
def test_points_come_back_with_the_length_of_a_step_in_z(seed):
    random = torch.Generator().manual_seed(seed)
    points = 1.9 * torch.rand(20, 3, generator=random, dtype=torch.float64) - 1
    world, stretch = NDC.to_world(points)
    torch.testing.assert_close(projected(world), points)
    further, _ = NDC.to_world(points + points.new_tensor([0, 0, 1e-7]))
    np.testing.assert_allclose((further - world).norm(dim=1) / 1e-7, stretch, rtol=1e-4)
