import dataclasses
import math

import numpy as np
import pytest
import torch

from raykiln.geometry.lenses import Lens
from raykiln.octree.renderer import OctreeRenderer
from raykiln.protocols import Picture
from raykiln.runtime.devices import choose_compute
from tests.trees import make_tree, tree_camera


def renderer(kind):
    return OctreeRenderer(make_tree(kind), choose_compute("cpu"))


@pytest.mark.parametrize("lens", [Lens(), Lens(k1=0.3, p1=0.02), Lens(fisheye=True)])
def test_a_picture_is_what_the_cameras_rays_gather(lens):
    camera, tree = dataclasses.replace(tree_camera(), lens=lens), renderer("oblong")
    rays = camera.rays()
    expected = Picture.from_traced(tree.trace(rays), camera, rays.directions)
    for name, plane in vars(tree.render(camera)).items():
        assert np.abs(plane - getattr(expected, name)).mean() < 1e-4


def documented_look_up(panorama, origin, direction):
    *centre, radius = panorama.sphere.tolist()
    q = origin - centre
    b = q @ direction
    p = q + direction * (math.sqrt(max(b * b - q @ q + radius**2, 0)) - b)
    pixels = panorama.pixels.numpy() / 255
    height, width, _ = pixels.shape
    x = (math.atan2(p[1], p[0]) / math.tau + 0.5) * width - 0.5
    y = math.acos(p[2] / np.linalg.norm(p)) / math.pi * height - 0.5
    return sum(
        pixels[min(max(j, 0), height - 1), i % width] * (1 - abs(x - i)) * (1 - abs(y - j))
        for i in (math.floor(x), math.floor(x) + 1)
        for j in (math.floor(y), math.floor(y) + 1)
    )


def test_the_panorama_shows_behind_the_tree_by_the_documented_rule():
    camera = dataclasses.replace(tree_camera((24, 18)), fx=8, fy=8)
    alone, both = renderer("SH9").render(camera), renderer("panorama").render(camera)
    panorama, rays = make_tree("panorama").panorama, map(torch.Tensor.numpy, camera.rays())
    behind = np.array([documented_look_up(panorama, *ray) for ray in zip(*rays, strict=True)])
    expected = alone.colour + (1 - alone.opacity[..., None]) * behind.reshape(18, 24, 3)
    np.testing.assert_allclose(both.colour, expected, atol=1e-4)
    assert (both.opacity == 1).all()
