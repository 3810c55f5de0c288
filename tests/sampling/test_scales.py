import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from raykiln.data.pixels import PixelStore
from raykiln.data.scene import Frame
from raykiln.geometry.camera import Camera
from raykiln.runtime.devices import choose_compute
from raykiln.sampling.rays import RaySampler
from raykiln.sampling.scales import shrink_factors, widest_footprint
from tests.datasets import ring


def draw_from(frames):
    sampler = RaySampler(PixelStore(frames, 10**9), None, choose_compute("cpu"))
    sampler.use_scales()
    return sampler.draw(0, 2, 200, np.random.default_rng(0)).batch


def squares_of(batch, camera):
    """Each ray's side in the camera's pixels, and the rows and columns that it stands for."""
    x, y, _ = camera.project(batch.rays.origins + batch.rays.directions)
    sides = batch.footprints * camera.fx
    squares = torch.stack([sides, y - sides / 2, x - sides / 2], dim=1)
    torch.testing.assert_close(squares, squares.round(), atol=1e-3, rtol=0)
    for side, top, left in squares.round().int().tolist():
        yield side, np.s_[top : top + side, left : left + side]


@settings(max_examples=6)
@given(width=st.integers(8, 40), height=st.integers(8, 40))
def test_a_rays_colour_is_the_mean_over_its_footprint(tmp_path_factory, width, height):
    path = tmp_path_factory.mktemp("scales") / "a.png"
    rgba = np.random.default_rng(width).integers(0, 256, (height, width, 4), np.uint8)
    Image.fromarray(rgba).save(path)
    camera = Camera.looking_at((0, -3, 0), (0, 0, 0), size=(width, height))
    batch = draw_from([Frame("a", camera, path, "train")])
    squares = list(squares_of(batch, camera))
    assert {side for side, _ in squares} == {1, 2, 4, 8}
    for (_, square), target, behind in zip(squares, batch.targets, batch.backgrounds, strict=True):
        colour, alpha = np.split(rgba[square].reshape(-1, 4) / 255, [3], axis=1)
        expected = (colour * alpha + behind.numpy() * (1 - alpha)).mean(0)
        np.testing.assert_allclose(target, expected, atol=1e-5)


def test_a_block_with_a_masked_pixel_has_no_weight(tmp_path):
    mask = np.full((24, 32), 255, np.uint8)
    mask[:, :11] = 0
    Image.fromarray(mask).save(tmp_path / "mask.png")
    Image.new("RGB", (32, 24), "red").save(tmp_path / "a.png")
    camera = Camera.looking_at((0, -3, 0), (0, 0, 0), size=(32, 24))
    batch = draw_from([Frame("a", camera, tmp_path / "a.png", "train", tmp_path / "mask.png")])
    expected = [bool(mask[square].all()) for _, square in squares_of(batch, camera)]
    assert (batch.weights > 0).tolist() == expected


def test_a_data_sets_own_small_copies_are_used_as_they_are(tmp_path):
    camera = Camera.looking_at((0, -3, 0), (0, 0, 0), size=(32, 32))
    Image.new("RGB", (32, 32), "red").save(tmp_path / "a.png")
    cameras = camera, camera.resized(16, 16)
    batch = draw_from([Frame("a", copy, tmp_path / "a.png", "train") for copy in cameras])
    assert batch.frames.unique().tolist() == [0, 1]
    torch.testing.assert_close(batch.footprints * camera.fx, 1.0 + batch.frames)
    torch.testing.assert_close(batch.weights * 200, 1.0 + batch.frames)
    assert widest_footprint(cameras) == pytest.approx(2 / camera.fx)


def test_only_the_same_picture_counts_as_a_copy():
    first, second = ring(2)
    zoomed = Camera(first.world_from_camera, 24, 16, first.fx, first.fy, 12, 8)
    cameras = [first.resized(12, 8), first, second.resized(24, 16), zoomed]
    assert shrink_factors(cameras) == [4, 1, 1, 1]
