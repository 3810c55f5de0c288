"""Rough poses and a wrong focal length, mended from photos of a marbled ball."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

import raykiln
from raykiln.data.camera_files import read_cameras
from raykiln.data.read import read_scene
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.corrections import corrected
from raykiln.settings.data import DataSettings
from raykiln.stereo.bundle import Matches, adjust
from raykiln.stereo.rough_poses import mended
from raykiln.training.refined_cameras import camera_fields
from tests.training.test_distributed import loopback

SIDE = 160
BOUNDS = Bounds.around((0, 0, 0), 1)


def camera_at(azimuth, elevation):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("YX", [azimuth, elevation], degrees=True).as_matrix()
    pose[:3, 3] = -2.5 * pose[:3, 2]
    return Camera(pose, SIDE, SIDE, SIDE, SIDE, SIDE / 2, SIDE / 2)


TRUE = [camera_at(azimuth, up) for azimuth in (-27, -9, 9, 27) for up in (-18, 0, 18)]


def spoilt(seed, zoom):
    """About 1.5° off."""
    errors = np.random.default_rng(seed).normal(0, 0.017, (len(TRUE), 7))
    errors[:, 6] = np.log(zoom)
    return corrected(TRUE, errors)


def degrees_off(cameras):
    """The mean, once the worlds are turned alike."""
    ours, theirs = (np.stack([c.world_from_camera[:3, :3] for c in cs]) for cs in (cameras, TRUE))
    turns = Rotation.from_matrix(theirs @ ours.mT)
    return np.degrees((turns * turns.mean().inv()).magnitude()).mean()


def write_ball(folder, cameras, contrast=1.0):
    marble = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96,) * 3), 1.2)
    frames = []
    for number, (true, camera) in enumerate(zip(TRUE, cameras, strict=True)):
        directions = true.rays().directions.double().numpy()
        along = -directions @ true.position
        inside = along**2 - true.position @ true.position + 1
        points = true.position + directions * (along - np.sqrt(inside.clip(0)))[:, None]
        grey = 128 + 500 * contrast * ndimage.map_coordinates(marble, 48 + 40 * points.T, order=1)
        pixels = np.stack([grey, grey, grey, 255 * (inside > 0)], 1).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels.reshape(SIDE, SIDE, 4)).save(folder / f"{number:02}.png")
        frames.append({"file_path": f"{number:02}.png", **camera_fields(camera)})
    (folder / "transforms_train.json").write_text(json.dumps({"frames": frames}))
    return folder


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    return write_ball(tmp_path_factory.mktemp("ball"), spoilt(0, 1.04))


@settings(max_examples=5, phases=[Phase.generate])
@given(st.integers(0, 1000), st.floats(0.95, 1.05))
def test_adjustment_finds_the_cameras_though_a_fifth_of_the_matches_are_wrong(seed, zoom):
    random = np.random.default_rng(seed)
    places = torch.from_numpy(random.uniform(-0.7, 0.7, (400, 3)))
    pixels = np.stack([torch.stack(camera.project(places)[:2], 1) for camera in TRUE])
    rays = np.concatenate([(pixels - SIDE / 2) / (zoom * SIDE), np.ones((12, 400, 1))], 2)
    points = np.repeat(np.arange(400), 4)
    first = points % 12
    second = (first + random.integers(1, 12, len(points))) % 12
    seen = rays[second, points]
    seen[::5, :2] += random.normal(0, 0.1, seen[::5, :2].shape)
    wrong = spoilt(seed, zoom)
    adjusted = adjust(wrong, BOUNDS, Matches(points, first, rays[first, points], second, seen))
    cameras = corrected(wrong, adjusted.corrections)
    assert degrees_off(cameras) < 0.1
    assert cameras[0].fx == pytest.approx(SIDE, rel=0.005)


@pytest.mark.parametrize(("cameras", "contrast"), [(TRUE, 1), (spoilt(0, 1), 0)])
def test_good_poses_and_blank_photos_are_left_alone(tmp_path, cameras, contrast):
    scene = read_scene(write_ball(tmp_path, cameras, contrast), DataSettings(holdout=0))
    assert mended(scene.split("train"), BOUNDS) is None


def test_a_run_starts_from_mended_cameras_and_keeps_them_when_resumed(ball, tmp_path):
    options = {"refine": "cameras", "holdout": 0, "batch_samples": 4096, "log2_entries": 12}
    raykiln.train(ball, tmp_path, steps=2, **options)
    report = raykiln.train(tmp_path, steps=4)
    cameras = read_cameras(tmp_path / "refined_cameras.json")
    assert degrees_off(cameras) < degrees_off(spoilt(0, 1.04)) / 5
    assert cameras[0].fx == pytest.approx(SIDE, rel=0.01)
    assert report.to_json()["camera_shift_degrees"] == pytest.approx(1.5, abs=0.6)


RANK = """
import os, sys, numpy as np, raykiln
from raykiln.methods.ngp import defaults
from raykiln.sampling.rig import Rig

defaults._LEAST_SCALE = defaults._MOST_SCALE = 1e-3  # a small guide
step, rigs = Rig.step, {}
Rig.step = lambda rig, *rest: (step(rig, *rest), rigs.update({type(rig).__name__: rig}))
raykiln.train(*sys.argv[1:], model="splat", steps=20, refine="all", holdout=0, device="cpu")
rows = {name: rig.tensors()["rig.updates"] for name, rig in rigs.items()}
rows["poses"] = [camera.world_from_camera for camera in rigs["SplatRig"].cameras]
np.savez(f"{os.environ['NOTES']}/{os.environ['RANK']}", gains=rigs["SplatRig"].gains, **rows)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_ranks_refine_every_photo_alike_in_the_guide_and_in_the_splats(ball, tmp_path):
    environment = loopback(tmp_path) | {"WORLD_SIZE": "2"}
    command = [sys.executable, "-c", RANK, ball, tmp_path / "run"]
    ranks = [subprocess.Popen(command, env=environment | {"RANK": rank}) for rank in "01"]
    try:
        assert [process.wait(timeout=400) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in "01")
    np.testing.assert_equal(first, second)
    assert first["Rig"].all()
    assert first["SplatRig"].all()
    assert degrees_off(read_cameras(tmp_path / "run/refined_cameras.json")) < 0.25
