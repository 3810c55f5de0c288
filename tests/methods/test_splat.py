"""Whole runs of `--model splat`."""

import dataclasses
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from PIL import Image

import raykiln
from raykiln import RaykilnError
from raykiln.errors import Interrupted
from raykiln.geometry.lenses import Lens
from raykiln.methods.splat.training import SplatMethod
from raykiln.runs.folder import RunFolder
from tests import yard
from tests.api.test_train import assert_same_state
from tests.training.test_distributed import loopback

STEPS = 300


def train(data, run, steps=STEPS, **options):
    return raykiln.train(data, run, model="splat", steps=steps, device="cpu", **options)


@pytest.fixture(scope="module")
def yard_scene(tmp_path_factory):
    return yard.write_yard(tmp_path_factory.mktemp("yard"), yard.cameras())


@pytest.fixture(scope="module")
def yard_run(yard_scene, tmp_path_factory):
    run = tmp_path_factory.mktemp("yard_run")
    train(yard_scene, run, max_splats=4000)
    return run


def test_a_lone_subject_is_learnt_from_a_hash_grid(tiny_scene, tmp_path):
    report = train(tiny_scene, tmp_path, max_splats=1500)
    assert 1000 < report.splats <= 1500
    assert raykiln.evaluate(tmp_path).psnr > 24


def test_surroundings_are_learnt_from_matching(yard_run):
    assert raykiln.evaluate(yard_run).psnr > 28
    assert len(raykiln.load(yard_run).scene.splats) <= 4000


def test_away_from_the_photos_nothing_floats_and_the_sky_stays_far(yard_run):
    camera = yard.cameras(3, height=1.7, distance=4.0)[1]
    depth = raykiln.load(yard_run).render(camera).depth
    truth = yard.photograph(camera)[1]
    near = truth < 6
    assert np.median(np.abs(depth[near] / truth[near] - 1)) < 0.01
    assert np.mean(depth[near] < 0.85 * truth[near]) < 0.01
    assert np.mean(depth[np.isinf(truth)] > 10) > 0.97


def test_a_view_that_no_photo_took_shows_a_backdrop(yard_run):
    away = raykiln.Camera.looking_at((3, 0, 1), (9, 0, 7), size=(32, 24))
    picture = raykiln.load(yard_run).render(away)
    assert picture.opacity.min() > 0.95
    assert picture.to_uint8().mean((0, 1)) == pytest.approx(yard.SKY, abs=25)


def test_there_are_no_needles(yard_run):
    _, middle, longest = raykiln.load(yard_run).scene.splats.log_scales.sort().values.T
    assert (longest - middle).max().exp() < 10.01


def test_zooming_neither_thins_nor_thickens(tiny_scene, tmp_path):
    train(tiny_scene, tmp_path, steps=150)
    model = raykiln.load(tmp_path)
    cover = [model.render(model.cameras[9].resized(n, n)).opacity.mean() for n in (32, 64, 256)]
    assert cover == pytest.approx([cover[1]] * 3, rel=0.1)


@pytest.mark.parametrize("lens", [Lens(k1=-0.2, k2=0.04), Lens(k1=0.05, fisheye=True)], ids=repr)
def test_every_photo_may_have_a_size_and_a_centre_of_its_own(tmp_path, lens):
    views = [
        dataclasses.replace(view, lens=lens, cx=50 + 2 * n).resized(*[(96, 72), (75, 55)][n % 2])
        for n, view in enumerate(yard.cameras())
    ]
    train(yard.write_yard(tmp_path / "data", views), tmp_path / "run")
    model = raykiln.load(tmp_path / "run")
    pinhole = yard.cameras(3, size=(64, 48), fov_degrees=35)[1]
    errors = model.render(pinhole).to_uint8().astype(int) - yard.photograph(pinhole)[0]
    assert np.median(np.abs(errors)) < 4


def test_what_a_mask_hides_never_reaches_the_splats(yard_scene, tmp_path):
    mask = np.full((96, 128), 255, np.uint8)
    mask[30:60, 10:40] = 0
    for name, paint in {"red": (255, 0, 0), "blue": (0, 0, 255)}.items():
        data = shutil.copytree(yard_scene, tmp_path / name)
        (data / "masks").mkdir()
        for path in data.glob("images/*.png"):
            Image.fromarray(mask).save(data / "masks" / path.name)
            pixels = np.where(mask[..., None], Image.open(path), paint).astype(np.uint8)
            Image.fromarray(pixels).save(path)
        train(data, tmp_path / f"{name}-run", steps=20)
    assert_same_state(tmp_path / "red-run", tmp_path / "blue-run")


def test_a_killed_run_equals_one_that_was_not(yard_scene, yard_run, tmp_path):
    command = [sys.executable, "-m", "raykiln", "train", yard_scene, "--out", tmp_path]
    command += ["--model=splat", "--max-splats=4000", "--device=cpu", f"--steps={STEPS}"]
    with subprocess.Popen([*command, "--save-every=0"]) as process:
        while not RunFolder(tmp_path).checkpoint.exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert RunFolder(tmp_path).read("field").record["progress"]["step"] < STEPS
    raykiln.train(yard_scene, tmp_path, device="cpu")
    assert_same_state(tmp_path, yard_run)


def test_a_stopped_run_resumes_exactly_while_photos_take_turns(yard_scene, tmp_path, monkeypatch):
    options = {"memory": "400KB", "max_splats": 2000}
    train(yard_scene, tmp_path / "whole", **options)
    begin_round = SplatMethod.begin_round

    def interrupting(method, this):
        if this.first_step > 150:
            signal.raise_signal(signal.SIGINT)
        return begin_round(method, this)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(SplatMethod, "begin_round", interrupting)
        train(yard_scene, tmp_path / "broken", **options)
    train(yard_scene, tmp_path / "broken", **options)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")


def test_a_longer_budget_adds_splats_and_detail(yard_scene, tmp_path):
    short = train(yard_scene, tmp_path, steps=1, max_splats=3000)
    longer = train(yard_scene, tmp_path, steps=400, max_splats=3000)
    assert 1.5 * short.splats < longer.splats <= 3000
    assert longer.held_out_psnr > short.held_out_psnr + 5


def test_a_nan_never_reaches_a_file(yard_scene, yard_run, tmp_path, monkeypatch):
    run = shutil.copytree(yard_run, tmp_path / "run")
    good = RunFolder(run).checkpoint.read_bytes()

    end_round = SplatMethod.end_round

    def spoil(method):
        method.model.group.values["rows"][7, 0] = torch.nan
        return end_round(method)

    monkeypatch.setattr(SplatMethod, "end_round", spoil)
    with pytest.raises(RaykilnError, match="finite"):
        raykiln.train(yard_scene, run, steps=STEPS + 2, device="cpu")
    assert RunFolder(run).checkpoint.read_bytes() == good


def test_photos_from_one_spot_make_a_panorama(tmp_path):
    targets = [(np.cos(angle), np.sin(angle), 1.8) for angle in np.linspace(0, 2, 9)]
    views = [raykiln.Camera.looking_at((0, 0, 2), target, size=(64, 48)) for target in targets]
    data = yard.write_yard(tmp_path / "data", views)
    assert train(data, tmp_path / "run", steps=100, holdout=0).train_psnr > 25


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_ranks_each_take_a_photo_in_every_step(yard_scene, yard_run, tmp_path):
    command = [sys.executable, "-m", "raykiln", "train", yard_scene, "--out", tmp_path]
    command += ["--model=splat", "--max-splats=4000", "--device=cpu", f"--steps={STEPS // 2}"]
    environment = loopback(tmp_path) | {"WORLD_SIZE": "2"}
    ranks = [subprocess.Popen(command, env=environment | {"RANK": rank}) for rank in "01"]
    assert [process.wait(timeout=200) for process in ranks] == [0, 0]
    alone = raykiln.evaluate(yard_run).psnr
    assert raykiln.evaluate(tmp_path).psnr == pytest.approx(alone, abs=1.5)
