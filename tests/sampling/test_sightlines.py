import math
from pathlib import Path

import numpy as np
import pytest
import torch

from raykiln.data.scene import Frame, Scene
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.sampling.sightlines import Sightlines
from tests.grids import CENTRE
from tests.volume.test_marched import ball_model

EYE = CENTRE.numpy() - (1.8, 0, 0)


def sightlines_to(points):
    """The first frame is held out, and saw a point that no ray may go to."""
    camera = Camera.looking_at(EYE, CENTRE.tolist(), fov_degrees=60)
    frames = tuple(Frame(split, camera, Path(), split) for split in ("test", "train"))
    sightings = np.array([(0, len(points))] + [(1, number) for number in range(len(points))])
    points = np.array([*points, (99, 99, 99)])
    bounds = Bounds.around(CENTRE.tolist(), 2, unbounded=True)
    return Sightlines(
        Scene(Path(), "", frames, bounds, (0, 0, 1), points=points, sightings=sightings)
    )


def test_the_loss_is_on_the_opacity_before_the_point_and_at_it():
    density = 0.6
    model = ball_model(density)
    batch = sightlines_to([CENTRE.tolist()]).draw(90, 1 / 30, np.random.default_rng(0))
    slope = 2 * 3 * model.recipe.learning.huber
    before = 1 - 0.04 * 1.8
    across = 0.08 * 1.8
    for kind, length, sign in (0, before, 1), (1, across, -1):
        by_density, by_tint = model.gradients(batch.select(torch.arange(kind, 90, 3))).dense
        expected = sign * slope * length * math.exp(-density * length)
        assert float(by_density) == pytest.approx(expected, rel=0.03)
        assert by_tint.abs().max() < 0.01 * abs(expected)


def test_only_what_is_above_the_points_counts_as_sky():
    across, up = np.mgrid[-2:2:41j, -1:0.5:16j].reshape(2, -1)
    wall = EYE + np.column_stack([np.full_like(up, 3), across, up])
    sky = sightlines_to(wall).draw(900, 1, np.random.default_rng(0)).select(slice(2, None, 3))
    forward, _, rise = sky.rays.directions.T
    heights = 3 * rise / forward
    assert 0.5 < heights.min() < 0.7
    assert (sky.spans[:, 1] * forward > 4).all()
    assert torch.equal(sky.targets, sky.backgrounds)
