import numpy as np
import pytest
import torch
from PIL import Image

from raykiln.data.pixels import PixelStore
from raykiln.data.scene import Frame
from raykiln.geometry.camera import Camera
from raykiln.runtime.devices import choose_compute
from raykiln.sampling.rays import RaySampler

CAMERA = Camera.looking_at((0, -3, 0), (0, 0, 0), size=(36, 24))


def sampler_of(tmp_path, alpha=255, mask=None, background=None):
    """Of one image, whose red and green are each pixel's x and y."""
    x, y = np.meshgrid(np.arange(36), np.arange(24))
    Image.fromarray(np.dstack([x, y, x * 0, x * 0 + alpha]).astype(np.uint8)).save(
        tmp_path / "a.png"
    )
    if mask is not None:
        Image.fromarray(mask).save(tmp_path / "mask.png")
    frame = Frame(
        "a", CAMERA, tmp_path / "a.png", "train", None if mask is None else tmp_path / "mask.png"
    )
    return RaySampler(PixelStore([frame], 10**9), background, choose_compute("cpu"))


def draw_from(sampler, steps, rays, seed=0):
    return sampler.draw(0, steps, rays, np.random.default_rng(seed))


def pixels_of(batch):
    x, y, _ = CAMERA.project(batch.rays.origins + batch.rays.directions)
    return torch.stack([x, y], dim=1) - 0.5


def test_each_ray_passes_through_the_centre_of_its_pixel(tmp_path):
    batch = draw_from(sampler_of(tmp_path, background=(1, 1, 0)), 2, 300).batch
    torch.testing.assert_close(batch.targets[:, :2] * 255, pixels_of(batch), atol=1e-3, rtol=0)
    assert batch.backgrounds.unique(dim=0).tolist() == [[1, 1, 0]]


def test_transparent_pixels_go_over_random_backgrounds(tmp_path):
    batch = draw_from(sampler_of(tmp_path, alpha=51), 1, 500).batch
    torch.testing.assert_close(batch.targets[:, 2], 0.8 * batch.backgrounds[:, 2])
    assert batch.backgrounds.std() > 0.25


def test_masked_pixels_carry_no_weight(tmp_path):
    mask = np.full((24, 36), 255, np.uint8)
    mask[:, :10] = 0
    batch = draw_from(sampler_of(tmp_path, mask=mask), 1, 500).batch
    assert torch.equal(batch.weights == 0, pixels_of(batch)[:, 0] < 9.5)


def test_hard_tiles_are_drawn_more_and_the_mean_error_stays_unbiased(tmp_path):
    sampler = sampler_of(tmp_path)
    for seed in range(30):
        draw = draw_from(sampler, 1, 3000, seed)
        top_third = pixels_of(draw.batch)[:, 1] < 7.5
        mean = sampler.record(draw, torch.where(top_third, 0.09, 0.0009))
    assert top_third.float().mean() > 0.6
    assert mean == pytest.approx((0.09 + 2 * 0.0009) / 3, rel=0.02)


def test_the_first_rays_of_a_step_cover_the_image_evenly(tmp_path):
    heights = pixels_of(draw_from(sampler_of(tmp_path), 16, 600).batch)[600:750, 1]
    assert (heights + 0.5).div(8).long().bincount().tolist() == pytest.approx([50] * 3, abs=2)
