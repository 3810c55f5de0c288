import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.demo_scene import demo_camera, demo_cameras
from raykiln.demo_scene.materials import Material, plain
from raykiln.demo_scene.orrery import orrery
from raykiln.demo_scene.shapes import Box, Cylinder, Sphere, unit
from raykiln.demo_scene.tracer import Solid, distance_to, first_hits, photograph
from raykiln.geometry.camera import Camera
from raykiln.images import read_image

MATT = Material(plain("#c0c0c0"), gloss=0)
SHAPES = [
    Sphere((0.1, 0, 0.2), 0.6),
    Box((0, 0.1, 0), (1.2, 0.5, 0.8), axis=(1, 2, 3), spin=25),
    Cylinder((-0.4, 0, 0), (0.5, 0.1, 0), 0.4),
    Cylinder((0, -0.2, -0.3), (0.1, 0.2, 0.3), 0.7, hole=0.45),
]


@given(st.sampled_from(SHAPES), st.integers(0, 999))
def test_intersections_agree_with_marching_the_distance(shape, seed):
    rng = np.random.default_rng(seed)
    origins = 3 * unit(rng.standard_normal((3, 100), np.float32))
    directions = unit(0.4 * rng.standard_normal((3, 100), np.float32) - origins)
    reach, numbers = first_hits([Solid(shape, MATT)], origins, directions)
    along = np.arange(1.5, 4.5, 0.005, dtype=np.float32)
    points = origins[..., None] + along * directions[..., None]
    inside = shape.distance(points.reshape(3, -1)).reshape(100, -1) < -1e-4
    assert not (inside & (along < reach[:, None])).any()
    hit = numbers == 0
    assert hit.sum() > 10
    ends = origins[:, hit] + reach[hit] * directions[:, hit]
    assert np.abs(shape.distance(ends)).max() < 1e-4


def test_a_sphere_covers_its_exact_area_with_soft_edges():
    camera = Camera.looking_at((0, -5, 0), (0, 0, 0), size=(48, 40))
    alpha = photograph([Solid(Sphere((0, 0, 0), 1), MATT)], camera)[..., 3] / 255
    assert alpha.sum() == pytest.approx(np.pi * camera.fx**2 / (5**2 - 1), rel=0.005)
    assert ((alpha > 0) & (alpha < 1)).sum() > 50


def test_a_solid_casts_a_shadow():
    floor = Solid(Box((0, 0, -1), (9, 9, 2)), MATT)
    roof = Solid(Box((0, 0, 2), (9, 9, 0.1)), MATT)
    camera = Camera.looking_at((0, 0, 1), (0, 0, 0), size=(4, 4))
    assert (
        photograph([floor, roof], camera)[..., 0] < photograph([floor], camera)[..., 0] - 40
    ).all()


def test_an_empty_view_is_clear():
    assert not photograph(orrery(), Camera.looking_at((0, -4, 0), (0, -9, 0), size=(4, 4))).any()


def test_the_files_show_the_solids_whole_from_their_stated_poses(tiny_scene):
    points = np.random.default_rng(0).uniform(-1.2, 1.2, (20_000, 3))
    inside = torch.from_numpy(points[distance_to(orrery(), points) < -0.03])
    frames = json.loads((tiny_scene / "transforms_train.json").read_text())["frames"]
    assert len(frames) == 24
    for frame in frames:
        pose = np.array(frame["transform_matrix"]) * (1, -1, -1, 1)
        x, y, _ = Camera(**{**vars(demo_camera(0, 0, 64)), "world_from_camera": pose}).project(
            inside
        )
        alpha = read_image(tiny_scene / f"{frame['file_path']}.png")[..., 3]
        assert (alpha[y.long().numpy(), x.long().numpy()] > 0).all()
        assert (alpha == 0).mean() > 0.4


def test_held_out_views_are_not_training_views():
    train = np.array([camera.position for camera in demo_cameras("train", 48, 8)])
    for camera in demo_cameras("test", 6, 8) + demo_cameras("val", 2, 8):
        assert np.linalg.norm(train - camera.position, axis=1).min() > 0.2
