import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.splines import interpolate, quaternion_of, rotation_of, spread

BOX = Bounds((-1, -1, -1), (1, 1, 1))
seeds = st.integers(0, 999)


def ring(degrees, target=(0, 0, 0), radius=4.0, height=1.0):
    angles = np.radians(degrees)
    offsets = [(radius * math.cos(angle), radius * math.sin(angle), height) for angle in angles]
    return [Camera.looking_at(np.add(target, at), target, size=(60, 40)) for at in offsets]


def positions(cameras):
    return np.array([camera.position for camera in cameras])


def steps(cameras):
    return np.linalg.norm(np.diff(positions(cameras), axis=0), axis=1)


def wall():
    spots = [(x, -5, z) for x in (-0.6, 0, 0.6) for z in (-0.3, 0.3)]
    return [Camera.looking_at(spot, np.add(spot, (0, 1, 0))) for spot in spots]


@given(seeds)
def test_quaternions_match_scipy(seed):
    rotation = Rotation.random(random_state=seed)
    expected = np.roll(rotation.as_quat(), 1)
    assert abs(quaternion_of(rotation.as_matrix()) @ expected) == pytest.approx(1)
    np.testing.assert_allclose(rotation_of(expected), rotation.as_matrix(), atol=1e-12)


@given(seeds, st.floats(1e-2, 1e3))
def test_an_orbit_recovers_the_cameras_circle_in_any_world(seed, scale):
    turn = Rotation.random(random_state=seed).as_matrix()
    shift = scale * np.random.default_rng(seed).normal(size=3)

    def moved(camera):
        pose = np.eye(4)
        pose[:3] = turn @ camera.world_from_camera[:3]
        pose[:3, 3] = scale * pose[:3, 3] + shift
        return dataclasses.replace(camera, world_from_camera=pose)

    cameras = [moved(camera) for camera in ring(range(0, 360, 30), target=(0.3, -0.2, 0.1))]
    path = paths.orbit(cameras, Bounds.around(shift, scale), tuple(turn[:, 2]), 12)
    for found, expected in zip(path, cameras, strict=True):
        np.testing.assert_allclose(found.position, expected.position, atol=2e-3 * scale)
        axes = found.world_from_camera[:3, :3], expected.world_from_camera[:3, :3]
        np.testing.assert_allclose(*axes, atol=2e-3)
        assert (found.width, found.height, found.fx) == (60, 40, expected.fx)


def test_an_orbit_keeps_to_the_side_that_was_seen():
    x, y, _ = positions(paths.orbit(ring(range(130, 231, 20)), BOX, (0, 0, 1), 40)).T
    azimuths = np.degrees(np.arctan2(y, x)) % 360
    assert 130 <= azimuths.min() < 140
    assert 220 < azimuths.max() <= 230


def test_an_orbit_with_no_cameras_frames_the_box():
    box = Bounds((4, 4, 4), (6, 6, 6))
    face_centres = torch.cat([torch.eye(3), -torch.eye(3)]) + 5
    for camera in paths.orbit([], box, (0, 1, 0), 7):
        x, y, depth = camera.project(face_centres)
        assert ((x > 0) & (x < 800) & (y > 0) & (y < 800) & (depth > 0)).all()
        assert y.argmin() == 1


def test_a_spiral_stays_among_forward_facing_cameras_and_loops():
    assert paths.faces_forward(wall())
    assert not paths.faces_forward(ring(range(0, 120, 20)))
    path = paths.spiral(wall(), BOX, 48)
    reach = np.abs(positions(path) - (0, -5, 0)).max(0)
    np.testing.assert_allclose(reach, (0.48, 0, 0.24), atol=1e-6)
    assert steps([path[-1], path[0]]) <= steps(path).max() + 1e-9
    for camera in path:
        x, y, _ = camera.project(torch.zeros(1, 3))
        assert (x.item(), y.item()) == pytest.approx((400, 400), abs=0.1)


def test_a_tour_untangles_shuffled_cameras():
    degrees = np.random.default_rng(0).permutation(np.arange(0, 270, 3))
    path = paths.tour(ring(degrees), 100)
    assert steps(path).sum() == pytest.approx(4 * math.radians(267), rel=0.03)
    np.testing.assert_allclose(np.hypot(*positions(path).T[:2]), 4, atol=0.02)


@pytest.mark.parametrize("cameras", [ring([10]), ring([10, 10]), ring([0, 180])])
def test_degenerate_cameras_still_give_rigid_poses(cameras):
    for path in (
        paths.orbit(cameras, BOX, (0, 0, 1), 5),
        paths.spiral(cameras, BOX, 5),
        paths.tour(cameras, 5),
    ):
        rotations = np.array([camera.world_from_camera[:3, :3] for camera in path])
        np.testing.assert_allclose(np.linalg.det(rotations), np.ones(5))
        assert np.isfinite(positions(path)).all()


def test_keyframes_are_passed_through_at_a_steady_pace():
    keys = ring([0, 20, 20, 90, 150, 230, 300])
    path = interpolate(keys, 600)
    poses = np.array([camera.world_from_camera for camera in path])
    for key in keys:
        assert np.abs(poses - key.world_from_camera).max((1, 2)).min() < 0.03
    np.testing.assert_allclose(poses[[0, -1]], [k.world_from_camera for k in keys[::6]], atol=1e-9)
    turns = Rotation.from_matrix(poses[:, :3, :3])
    pace = np.hypot(steps(path) / spread(keys), (turns[1:] * turns[:-1].inv()).magnitude())
    assert pace.max() < 1.05 * pace.min()
    assert np.abs(np.diff(poses, 2, axis=0)).max() < 2e-3


def test_keyframes_can_zoom():
    wide = ring([0])[0]
    path = interpolate([wide, dataclasses.replace(wide, fx=4 * wide.fx, fy=4 * wide.fy)], 3)
    assert [camera.fy / wide.fy for camera in path] == pytest.approx([1, 2, 4])


@given(st.integers(8, 500), st.integers(8, 500))
def test_reframing_keeps_the_whole_view_and_square_pixels(width, height):
    camera = ring([0])[0]
    reframed = paths.reframe(camera, width, height)
    x, y, _ = reframed.project(sum(camera.rays()))
    assert 0 < x.min() < x.max() < width
    assert 0 < y.min() < y.max() < height
    assert max((x.max() - x.min()) / width, (y.max() - y.min()) / height) > 0.95
    assert reframed.fx == reframed.fy
