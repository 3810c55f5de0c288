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
from raykiln.geometry.splines import interpolate, quaternion_of, spread
from raykiln.geometry.turntable import Shot, turntable
from raykiln.geometry.upright_box import UprightBox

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


def test_a_quaternion_starts_with_its_real_part():
    quarter_turn_about_z = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
    assert abs(quaternion_of(quarter_turn_about_z)) == pytest.approx([0.5**0.5, 0, 0, 0.5**0.5])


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
    path = turntable(cameras, Bounds.around(shift, scale), tuple(turn[:, 2]), 12)
    for found, expected in zip(path, cameras, strict=True):
        np.testing.assert_allclose(found.position, expected.position, atol=2e-3 * scale)
        axes = found.world_from_camera[:3, :3], expected.world_from_camera[:3, :3]
        np.testing.assert_allclose(*axes, atol=2e-3)
        assert (found.width, found.height, found.fx) == (60, 40, expected.fx)


def test_an_orbit_keeps_to_the_side_that_was_seen():
    x, y, _ = positions(turntable(ring(range(130, 231, 20)), BOX, (0, 0, 1), 40)).T
    azimuths = np.degrees(np.arctan2(y, x)) % 360
    assert (azimuths.min(), azimuths.max()) == pytest.approx((142.5, 217.5), abs=0.1)


def test_a_swing_follows_the_line_of_the_photos_and_stays_above_ground():
    line = [Camera.looking_at((x, -4, -1), (0, 0, 0), size=(60, 40)) for x in np.linspace(-4, 4, 9)]
    _, y, z = positions(turntable(line, BOX, (0, 0, 1), 20)).T
    np.testing.assert_allclose(y, -4, atol=0.5)
    tall = UprightBox.between(np.array([-1, -1, -5]), np.array([1, 1, 5]), np.eye(3))
    _, y, z = positions(turntable(line, BOX, (0, 0, 1), 20, tall)).T
    assert y.max() < -8
    np.testing.assert_allclose(z, -1, atol=0.1)


def test_an_orbit_with_no_cameras_frames_the_box():
    box = Bounds((4, 4, 4), (6, 6, 6))
    face_centres = torch.cat([torch.eye(3), -torch.eye(3)]) + 5
    for camera in turntable([], box, (0, 1, 0), 7):
        x, y, depth = camera.project(face_centres)
        assert ((x > 0) & (x < 800) & (y > 0) & (y < 800) & (depth > 0)).all()
        assert y.argmin() == 1


@given(seeds, st.floats(0.3, 6), st.sampled_from([None, (30, 90)]), st.sampled_from([None, 70]))
def test_a_turntable_holds_the_whole_subject_and_no_more(seed, longest, size, elevation):
    random = np.random.default_rng(seed)
    low = random.uniform(-1, 0, 3)
    subject = UprightBox.between(low, low + longest * random.uniform(0.5, 1, 3), np.eye(3))
    cameras = ring(range(0, 360, 30))
    path = turntable(cameras, BOX, (0, 0, 1), 20, subject, Shot(size, 1, elevation))
    corners = torch.from_numpy(subject.corners())
    x, y, depth = np.concatenate([torch.stack(camera.project(corners)) for camera in path], axis=1)
    reach = np.abs([2 * x / path[0].width - 1, 2 * y / path[0].height - 1]).max()
    assert (depth.min() > 0, reach < 1) == (True, True)
    photo = paths.reframe(cameras[0], *size or (60, 40))
    assert reach > 0.9 or path[0].fx == pytest.approx(1.6 * photo.fx)


def test_a_turntable_can_be_directed():
    cameras = ring(range(0, 360, 30))
    subject = UprightBox.from_bounds(BOX)
    usual = turntable(cameras, BOX, (0, 0, 1), 4, subject, Shot(elevation_degrees=30))
    farther = turntable(cameras, BOX, (0, 0, 1), 4, subject, Shot(None, 2, 30))
    np.testing.assert_allclose(positions(farther), 2 * positions(usual), atol=1e-9)
    assert farther[0].fx == usual[0].fx
    assert [camera.forward[2] for camera in usual] == pytest.approx([-0.5] * 4)


def test_a_walk_is_toured_the_way_that_it_faces():
    steps_along = np.random.default_rng(0).permutation(30)
    walk = [Camera.looking_at((0.1 * (y % 3), -y, 0), (0, -y - 9, 0)) for y in steps_along]
    assert (paths.is_walk(walk), paths.is_walk(wall())) == (True, False)
    assert (np.diff(positions(paths.tour(walk, 50))[:, 1]) < 0).all()


def test_keyframes_at_front_and_back_swing_round_their_subject_with_a_level_horizon():
    keys = [*ring([0], height=0.5), *ring([180], radius=3, height=3)]
    path = interpolate(keys, 31, (0, 0, 1), paths.focus_distances(keys, BOX))
    for camera in path:
        x, y, depth = camera.project(torch.zeros(1, 3))
        assert (x.item(), y.item()) == pytest.approx((30, 20), abs=0.1)
        assert (depth > 4, camera.world_from_camera[2, 0]) == (True, pytest.approx(0, abs=1e-9))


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
        turntable(cameras, BOX, (0, 0, 1), 5),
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
