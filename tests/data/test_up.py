import dataclasses

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from raykiln.data.up import find_up
from tests.datasets import aimed

DIRECTIONS = st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda v: np.linalg.norm(v) > 0.1)
SEEDS = st.integers(0, 1000)


def degrees_between(first, second):
    return np.degrees(np.arccos(np.clip(np.dot(first, second), -1, 1)))


def walk(direction, arc, elevation, rolls, shake=0.0, seed=0):
    """Up, and cameras that go `arc` degrees round a subject, rolled by each of `rolls` in turn."""
    up = np.array(direction) / np.linalg.norm(direction)
    east, north = np.linalg.svd(up[None])[2][1:]
    random = np.random.default_rng(seed)
    cameras = []
    for number, angle in enumerate(np.radians(np.linspace(0, arc, 24))):
        position = np.cos(angle) * east + np.sin(angle) * north + np.tan(np.radians(elevation)) * up
        camera = aimed(position, (0, 0, 0), up)
        turn = random.normal(0, shake, 3) + np.array([0, 0, rolls[number % len(rolls)]])
        pose = camera.world_from_camera.copy()
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("xyz", turn, degrees=True).as_matrix()
        cameras.append(dataclasses.replace(camera, world_from_camera=pose))
    return up, cameras


@given(DIRECTIONS)
def test_half_a_ring_that_looks_down(direction):
    up, cameras = walk(direction, 160, 45, [0])
    assert degrees_between(find_up(cameras), up) < 2.5


@given(DIRECTIONS, st.floats(20, 360), st.floats(-15, 15), st.floats(0, 3), SEEDS)
def test_a_shaky_landscape_camera_is_not_taken_for_a_rolled_one(
    direction, arc, elevation, shake, seed
):
    up, cameras = walk(direction, arc, elevation, [0], shake, seed)
    assert degrees_between(find_up(cameras), up) < 15


@given(
    DIRECTIONS,
    st.floats(180, 360),
    st.floats(10, 50),
    st.sampled_from([[90], [90, 0], [90, 90, -90, 0]]),
    SEEDS,
)
def test_a_phone_held_upright_for_some_or_all_of_a_walk(direction, arc, elevation, rolls, seed):
    up, cameras = walk(direction, arc, elevation, rolls, shake=0.5, seed=seed)
    assert degrees_between(find_up(cameras), up) < 3


@given(st.floats(-30, 30), st.sampled_from([180, 360]))
def test_an_upright_phone_at_any_height_in_a_world_whose_y_is_up(elevation, arc):
    up, cameras = walk((0, 1, 0), arc, elevation, [90])
    assert degrees_between(find_up(cameras), up) < 3


def test_a_phone_rolled_the_other_way():
    up, cameras = walk((1, 2, 3), 360, 20, [-90])
    assert degrees_between(find_up(cameras), up) < 1


def test_a_drone_that_looks_straight_down():
    cameras = [aimed((x, 5, 0), (x, 0, 0), (0, 0, (-1) ** x)) for x in range(6)]
    assert find_up(cameras) == (0, 1, 0)
