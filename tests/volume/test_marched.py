import math

import numpy as np
import pytest
import torch

from raykiln.geometry.camera import Camera
from raykiln.ops.composite import owners_of
from raykiln.volume import losses
from raykiln.volume.field import Field
from raykiln.volume.marched import MarchedModel
from tests.grids import CENTRE, REFERENCE, random_batch, random_model


class Ball(Field):
    """Of radius 1 and even density."""

    def __init__(self, density):
        super().__init__()
        self.strength = torch.nn.Parameter(torch.tensor(density))
        self.tint = torch.nn.Parameter(torch.tensor([0.9, 0.5, 0.1]))

    def density(self, points):
        return self.strength * ((points - CENTRE).norm(dim=1) < 1), points

    def colour(self, features, directions, frame):
        return self.tint.expand(len(features), 3)


def ball_model(density, unbounded=False, distortion=0.0):
    like = random_model("mlp", unbounded)
    recipe = like.recipe.to_json()
    recipe["marching"].update(step=0.005, first_step=0.005)
    recipe["learning"].update(near_fade=0, distortion=distortion)
    cells = torch.arange(16**3, dtype=torch.int32)
    recipe = type(like.recipe).from_json(recipe)
    return MarchedModel(Ball(density), recipe, cells, like.scene_info, REFERENCE)


@pytest.mark.parametrize("unbounded", [False, True])
def test_fog_follows_beers_law(unbounded):
    camera = Camera.looking_at((1, 2, 0), CENTRE.tolist(), size=(5, 5), fov_degrees=90)
    picture = ball_model(0.6, unbounded).render(camera)
    opacity = 1 - math.exp(-0.6 * 2)
    assert picture.opacity[2, 2] == pytest.approx(opacity, abs=0.005)
    assert picture.colour[2, 2] == pytest.approx(np.array([0.9, 0.5, 0.1]) * opacity, abs=0.005)
    assert picture.opacity[0, 0] == picture.depth[0, 0] == 0


def test_depth_is_along_the_cameras_axis_in_world_units():
    camera = Camera.looking_at((1, 2, 0), (2, 2, 3), size=(31, 31), fov_degrees=90)
    picture = ball_model(1000.0).render(camera)
    rays, hit = camera.rays(), picture.opacity.ravel() > 0.99
    distances = torch.from_numpy(picture.depth.ravel()) / (
        rays.directions @ torch.tensor(camera.forward).float()
    )
    points = (rays.origins + rays.directions * distances[:, None])[hit]
    assert len(points) > 50
    assert (points - CENTRE).norm(dim=1).sub(1).abs().max() < 0.011


def test_the_gradient_matches_finite_differences():
    batch, nudge = random_batch(100), 0.01
    losses_at = [
        float(ball_model(d, distortion=0.5).loss(batch)[0].detach())
        for d in (0.6 - nudge, 0.6 + nudge)
    ]
    gradient = ball_model(0.6, distortion=0.5).gradients(batch).dense[0]
    assert float(gradient) == pytest.approx((losses_at[1] - losses_at[0]) / (2 * nudge), rel=0.01)


@pytest.mark.parametrize("unbounded", [False, True])
def test_refreshing_empties_the_cells_outside_the_ball(unbounded):
    model = ball_model(50.0, unbounded)
    assert model.occupied(CENTRE[None] + 1.4).all()
    model.occupancy.refresh(model.field, 16**3, 1000, np.random.default_rng(0))
    directions = torch.nn.functional.normalize(torch.randn(200, 3))
    assert model.occupied(CENTRE + 0.3 * directions).all()
    assert not model.occupied(CENTRE + 1.7 * directions).any()


def test_the_ray_count_follows_the_sample_budget():
    model = random_model("mlp", False)
    for _ in range(8):
        model.end_round(model.rays_per_step * 16)
    assert model.rays_per_step == 8192 // 16


def test_distortion_is_the_double_sum():
    offsets, steps = torch.tensor([0, 4, 4, 7]), torch.tensor([1, 2, 7, 9, 0, 5, 6])
    weights, owners = torch.rand(7), owners_of(offsets)
    pairs = (
        weights * weights[:, None] * (steps - steps[:, None]).abs() * (owners == owners[:, None])
    )
    expected = torch.zeros(3).index_add(0, owners, pairs.sum(1) + weights**2 / 3)
    torch.testing.assert_close(losses.distortion(weights, steps, owners, offsets), expected)
