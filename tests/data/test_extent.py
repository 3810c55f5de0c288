import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raykiln.data.depths import measure_depths
from raykiln.data.extent import find_extent
from tests.datasets import aimed, ring

RNG = np.random.default_rng(0)
ROUND = np.array([(np.cos(a), np.sin(a), 0) for a in np.linspace(0, 6, 12)])
AHEAD = np.array([0, 1, 0])


def scattered(low, high):
    return RNG.uniform(low, high, (2000, 3))


def wall_round(radius):
    angle, height = RNG.uniform((0, -1), (7, 1), (2000, 2)).T
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])


CAPTURES = {
    "inward": (ring(), scattered(-1, 1)),
    "forward": (
        [aimed(p, p + AHEAD) for p in ROUND[:, [0, 2, 1]]],
        scattered((-2, 5, -1.5), (2, 7, 1.5)),
    ),
    "outward": ([aimed(p, 2 * p) for p in ROUND], wall_round(4)),
    "panorama": ([aimed((0, 0, 0), p) for p in ROUND], wall_round(4)),
    "walk": (
        [aimed((0, y, 0), (0, y + 1, 0)) for y in range(12)],
        scattered((-1, 3, -1), (1, 14, 1)) * (0.1, 1, 1)
        + RNG.choice([-1, 1], (2000, 1)) * (1, 0, 0),
    ),
}


def extent_of(cameras, points):
    return find_extent(cameras, measure_depths(cameras, points, [None] * len(cameras)), False)


def share_inside(bounds, points):
    return ((points >= bounds.low) & (points <= bounds.high)).all(1).mean()


@pytest.mark.parametrize("kind", CAPTURES)
def test_the_box_holds_the_scene_snugly_despite_far_outliers(kind):
    cameras, points = CAPTURES[kind]
    bounds, near, guessed = extent_of(cameras, np.concatenate([points, 1e4 * points[:100]]))
    assert bounds.unbounded
    assert not guessed
    assert share_inside(bounds, points) > 0.8
    assert bounds.size.max() < 2.5 * np.ptp(points, axis=0).max()
    assert 0 < near < min(np.linalg.norm(points - c.position, axis=1).min() for c in cameras)


@pytest.mark.parametrize("kind", CAPTURES)
def test_cameras_alone_give_a_box_in_front_of_them(kind):
    cameras, _ = CAPTURES[kind]
    bounds, near, guessed = extent_of(cameras, None)
    assert guessed == (kind != "inward")
    assert near > 0
    for camera in cameras[:-2]:
        axis = camera.position + np.linspace(near, 3 * bounds.radius, 50)[:, None] * camera.forward
        assert share_inside(bounds, axis) > 0


@given(st.sampled_from(list(CAPTURES)), st.floats(-3, 3), st.floats(-1e5, 1e5))
def test_units_and_origin_do_not_matter(kind, log_scale, shift):
    cameras, points = CAPTURES[kind]
    scale, moved = 10**log_scale, []
    for camera in cameras:
        pose = camera.world_from_camera.copy()
        pose[:3, 3] = (pose[:3, 3] + shift) * scale
        moved.append(dataclasses.replace(camera, world_from_camera=pose))
    before, after = extent_of(cameras, points), extent_of(moved, (points + shift) * scale)
    np.testing.assert_allclose(after.bounds.centre / scale - shift, before.bounds.centre, atol=1e-4)
    np.testing.assert_allclose(after.bounds.size / scale, before.bounds.size, rtol=1e-4)
    assert after.near / scale == pytest.approx(before.near, rel=1e-4)


def test_a_stray_camera_does_not_move_the_subject():
    bounds = extent_of([*ring(), aimed((9, 9, 9), (9, 20, 9))], None).bounds
    np.testing.assert_allclose(bounds.centre, 0, atol=0.05)
    assert 0.5 * 4 < bounds.radius < 0.7 * 4


def test_an_isolated_objects_cube_holds_all_that_every_camera_sees():
    bounds = find_extent(ring(), None, isolated=True).bounds
    assert not bounds.unbounded
    assert 4 * np.sin(np.arctan(24 / 40)) < bounds.radius < 4
