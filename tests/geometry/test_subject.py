import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from raykiln.data.read import read_scene
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.subject import find_subject, upright_part
from raykiln.geometry.upright_box import UprightBox
from raykiln.settings.data import DataSettings

UP = (0, 0, 1)


def block(low, high, count=1500):
    """Points on the faces of a box, which may be flat."""
    random = np.random.default_rng(count)
    fractions = random.random((count, 3))
    fractions[np.arange(count), random.integers(3, size=count)] = random.integers(2, size=count)
    return low + fractions * np.subtract(high, low)


def floor(count=3000):
    points = np.random.default_rng(1).uniform(-4, 4, (count, 3)) * (1, 1, 0.002)
    return points[np.abs(points).max(1) > 0.5]


def ring(degrees, target=(0, 0, 0.6), height=2.0):
    angles = np.radians(degrees)
    return [Camera.looking_at((4 * np.cos(a), 4 * np.sin(a), height), target) for a in angles]


def assert_fits(box, low, high):
    """It holds the block, and no side is over 1.3 times as long as it need be."""
    assert box.contains(block(np.add(low, 0.02), np.subtract(high, 0.02))).all()
    assert (np.sort(box.size) < 1.3 * np.sort(np.subtract(high, low))).all()


STATUE = (-0.5, -0.3, 0), (0.5, 0.3, 1.4)


@settings(max_examples=6)
@given(st.integers(0, 999), st.floats(1e-2, 1e3))
def test_a_statue_is_parted_from_its_floor_and_from_clutter_in_any_world(seed, scale):
    turn = Rotation.random(random_state=seed).as_matrix()
    shift = scale * np.array([5.0, -3, 2])
    strays = np.random.default_rng(seed).uniform(-3, 3, (100, 3))
    points = np.vstack([block(*STATUE), floor(), block((1.6, 1.6, 0), (2.4, 2.4, 1)), strays])
    cameras = []
    for camera in ring(range(0, 360, 20)):
        pose = np.eye(4)
        pose[:3] = turn @ camera.world_from_camera[:3]
        pose[:3, 3] = scale * pose[:3, 3] + shift
        cameras.append(dataclasses.replace(camera, world_from_camera=pose))
    box = find_subject(scale * points @ turn.T + shift, cameras, turn @ (0.2, 0, 1))
    assert UprightBox.from_json(json.loads(json.dumps(box.to_json()))) == box
    assert box.on_ground
    assert np.dot(box.axes[2], turn[:, 2]) > np.cos(np.radians(1))
    corners = (box.corners() - shift) @ turn / scale
    assert_fits(UprightBox.between(corners.min(0), corners.max(0), np.eye(3)), *STATUE)


def test_a_table_is_the_ground_of_what_stands_on_it():
    table = block((-1.5, -1.5, 0), (1.5, 1.5, 0), 3000)
    points = np.vstack([block(*STATUE), table, floor() - (0, 0, 1.5)])
    assert_fits(find_subject(points, ring(range(0, 360, 20)), UP), *STATUE)


def test_a_thing_on_a_wall_is_parted_from_it():
    head = (0, -0.4, 0.2), (0.9, 0.4, 1.1)
    wall = block((0, -3, -2), (0, 3, 3), 6000)
    box = find_subject(np.vstack([block(*head), wall]), ring(range(-50, 51, 10), height=0.6), UP)
    assert not box.on_ground
    assert_fits(box, (0.1, *head[0][1:]), head[1])


def test_the_front_of_a_building_is_a_subject_though_it_is_flat():
    front = block((0, -1.2, 0), (0.1, 1.2, 1.2), 3000)
    box = find_subject(np.vstack([front, floor()]), ring(range(-30, 31, 10), height=0.5), UP)
    assert sorted(box.size)[1:] == pytest.approx((1.2, 2.4), rel=0.2)


def test_weights_tell_surface_from_haze():
    haze = np.random.default_rng(0).uniform(-1.5, 1.5, (20_000, 3))
    weights = np.append(np.ones(1500), np.full(len(haze), 1e-3))
    points = np.vstack([block(*STATUE), haze])
    box = find_subject(points, ring(range(0, 360, 20)), UP, weights, isolated=True)
    assert_fits(box, *STATUE)


def test_a_given_box_is_stood_upright():
    box = Bounds((-2, -3, -4), (2, 3, 4))
    level = upright_part(block(*STATUE), box, (0, -1, 0))
    assert (level.bounds(), level.axes[2]) == (box, (0, -1, 0))
    tilted = upright_part(np.vstack([block(*STATUE), (9, 9, 9)]), box, (0, 0.6, 0.8))
    assert tilted.axes[2] == pytest.approx((0, 0.6, 0.8))
    assert max(tilted.size) == pytest.approx(0.6 * 0.6 + 0.8 * 1.4, abs=0.05)


def test_a_walk_or_too_few_points_have_no_subject():
    street = block((-3, 0, 0), (3, 40, 5), 5000)
    walk = [Camera.looking_at((0, y, 1.5), (0.2, y + 5, 1.5), fov_degrees=60) for y in range(20)]
    assert find_subject(street, walk, UP) is None
    assert find_subject(street[:5], ring([0, 90]), UP) is None
    assert find_subject(np.zeros((50, 3)), ring([0]), UP) is None


def test_the_box_of_a_real_can_has_its_shape(real_data):
    scene = read_scene(real_data("beer"), DataSettings(format="colmap"))
    box = find_subject(scene.points, [frame.camera for frame in scene.frames], scene.up)
    # A half-litre can is 66 mm across and 168 mm tall.
    across = np.array(box.size[:2]) / box.size[2] * 168
    assert box.on_ground
    assert ((across > 66 / 1.1) & (across < 66 * 1.3)).all()
