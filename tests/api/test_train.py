import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import grid_sample

import raykiln
from raykiln import RaykilnError
from raykiln.methods.ngp.model import GridModel
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import read_metrics
from tests.scenes import ROOM_RADIUS

SMALL = {"batch_samples": 4096, "log2_entries": 12}
SMALL_FLAGS = ["--batch-samples", "4096", "--log2-entries", "12"]


def tensors(run):
    return RunFolder(run).read("field").tensors


def assert_same_state(one, other):
    ours, theirs = tensors(one), tensors(other)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []


@pytest.fixture
def run(tiny_scene, tmp_path):
    raykiln.train(tiny_scene, tmp_path / "run", steps=20, **SMALL)
    return tmp_path / "run"


def test_it_learns_the_scene(tiny_run):
    assert raykiln.evaluate(raykiln.load(tiny_run)).psnr > 24
    assert read_metrics(tiny_run / "metrics.jsonl")[-1]["step"] == 400
    assert np.array(Image.open(tiny_run / "previews" / "0000400.png")).std() > 20
    assert list((tiny_run / "tensorboard").iterdir())


@pytest.mark.parametrize(
    "options",
    [{"model": "ngp-sh", "sh_degree": 1}, {"appearance": True}, {"backend": "reference"}],
    ids=str,
)
def test_other_heads_and_back_ends_learn_it_too(tiny_scene, tmp_path, options):
    raykiln.train(tiny_scene, tmp_path, steps=120, **SMALL, **options)
    assert raykiln.evaluate(raykiln.load(tmp_path)).psnr > 19


def test_a_checkpoint_renders_alike_on_either_back_end(tiny_run):
    tuned, plain = raykiln.load(tiny_run), raykiln.load(tiny_run, backend="reference")
    camera = tuned.scene_info.cameras[3]
    assert np.abs(tuned.render(camera).colour - plain.render(camera).colour).mean() < 1e-4


def test_test_views_never_reach_training(tiny_scene, run, tmp_path):
    data = shutil.copytree(tiny_scene, tmp_path / "data")
    for path in [*data.glob("test/*.png"), *data.glob("val/*.png")]:
        Image.new("RGBA", (64, 64), "red").save(path)
    raykiln.train(data, tmp_path / "other", steps=20, **SMALL)
    assert_same_state(run, tmp_path / "other")


def test_a_run_trained_from_one_file_is_scored_on_that_file(tiny_scene, tmp_path):
    data = shutil.copytree(tiny_scene, tmp_path / "data")
    listing = json.loads((data / "transforms_train.json").read_text())
    (data / "few.json").write_text(json.dumps({**listing, "frames": listing["frames"][:16]}))
    raykiln.train(data / "few.json", tmp_path / "run", steps=1, **SMALL)
    assert raykiln.evaluate(tmp_path / "run").views == 2


def test_a_seconds_budget_is_a_total_that_can_be_extended(tiny_scene, tmp_path):
    first = raykiln.train(tiny_scene, tmp_path, seconds=0.2, **SMALL)
    again = raykiln.train(tiny_scene, tmp_path, **SMALL)
    assert first.train_seconds >= 0.2
    assert (again.steps, again.train_seconds) == (first.steps, first.train_seconds)
    longer = raykiln.train(tiny_scene, tmp_path, steps=first.steps + 7, **SMALL)
    assert longer.steps == first.steps + 7


def test_a_run_that_was_stopped_and_killed_equals_one_that_was_not(tiny_scene, tmp_path):
    run = tmp_path / "broken"
    steps = 240
    command = [sys.executable, "-m", "raykiln", "train", tiny_scene, "--out", run, *SMALL_FLAGS]
    command += ["--steps", str(steps), "--json", "--save-every"]
    checkpoint, reached = RunFolder(run).checkpoint, [0]
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        before = checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0
        with subprocess.Popen([*command, "0"], stderr=subprocess.PIPE) as process:
            while not checkpoint.exists() or checkpoint.stat().st_mtime_ns == before:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            process.send_signal(number)
            message = process.stderr.read().decode()
        reached.append(RunFolder(run).read("field").record["progress"]["step"])
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert f"Stopped at step {reached[-1]}" in message
    assert reached == sorted(set(reached))
    report = json.loads(subprocess.run([*command, "20"], capture_output=True, check=True).stdout)
    assert report["steps"] == steps
    assert {"train_seconds", "startup_seconds", "samples_per_second", "backend"} <= report.keys()
    raykiln.train(tiny_scene, tmp_path / "whole", steps=steps, **SMALL)
    assert_same_state(run, tmp_path / "whole")


def test_settings_that_conflict_with_the_run_are_named(tiny_scene, run):
    with pytest.raises(RaykilnError, match=r"checkpoint.*--model is ngp-sh, but the run has ngp"):
        raykiln.train(tiny_scene, run, steps=30, model="ngp-sh", **SMALL)


def test_another_data_set_cannot_resume_a_run(tiny_scene, run, tmp_path):
    data = shutil.copytree(tiny_scene, tmp_path / "moved")
    assert raykiln.train(data, run, steps=21, **SMALL).steps == 21
    listing = json.loads((data / "transforms_train.json").read_text())
    listing["frames"][0]["transform_matrix"][0][3] += 0.5
    (data / "transforms_train.json").write_text(json.dumps(listing))
    with pytest.raises(RaykilnError, match="not those that it was trained on"):
        raykiln.train(data, run, steps=30, **SMALL)


@pytest.mark.parametrize("name", ["table", "trunk", "head"])
def test_divergence_keeps_the_last_good_checkpoint(tiny_scene, run, monkeypatch, name):
    good, apply = RunFolder(run).checkpoint.read_bytes(), GridModel.apply_gradients

    def diverge(model, gradients, step, fraction):
        apply(model, gradients, step, fraction)
        if step == 25:
            getattr(model.field, name).data.fill_(torch.nan)

    monkeypatch.setattr(GridModel, "apply_gradients", diverge)
    with pytest.raises(RaykilnError, match="diverged"):
        raykiln.train(tiny_scene, run, steps=60, save_every=0, **SMALL)
    assert RunFolder(run).checkpoint.read_bytes() == good


def test_a_full_disk_keeps_the_last_good_checkpoint(tiny_scene, run, monkeypatch):
    good, write = RunFolder(run).checkpoint.read_bytes(), Path.write_bytes

    def fill_up(path, content):
        write(path, content[:10_000])
        if len(content) > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(RaykilnError, match=r"checkpoint\.safetensors: No space left on device"):
        raykiln.train(tiny_scene, run, steps=30, **SMALL)
    assert RunFolder(run).checkpoint.read_bytes() == good
    assert not list(run.glob(".*partial*"))


def test_a_truncated_image_is_named(tiny_scene, tmp_path):
    image = shutil.copytree(tiny_scene, tmp_path / "data") / "train" / "r_5.png"
    image.write_bytes(image.read_bytes()[:500])
    with pytest.raises(RaykilnError, match=r"r_5\.png.*truncated"):
        raykiln.train(tmp_path / "data", tmp_path / "run", steps=1)


def test_two_trainers_cannot_share_a_run(tiny_scene, run):
    with RunFolder(run).writing(), pytest.raises(RaykilnError, match="Another process"):
        raykiln.train(tiny_scene, run, steps=30, **SMALL)


def test_an_unbounded_scene_is_learnt_with_its_surroundings(room_scene, tmp_path):
    raykiln.train(room_scene, tmp_path, steps=300, batch_samples=8192, log2_entries=13)
    model = raykiln.load(tmp_path)
    assert model.scene_info.bounds.unbounded
    assert raykiln.evaluate(model).psnr > 22.5
    camera = model.cameras[12]
    depth = model.render(camera).depth
    to_centre = np.linalg.norm(camera.position)
    assert np.median(depth[24:40, 24:40]) == pytest.approx(to_centre, rel=0.2)
    assert np.median(depth[:8]) > to_centre + ROOM_RADIUS / 3


class Voxels(raykiln.Field):
    """The manual's example, with a smaller grid."""

    def __init__(self):
        super().__init__()
        self.grid = torch.nn.Parameter(torch.zeros(1, 4, 16, 16, 16))

    def density(self, points):
        where, scale = self.to_cube(points)
        values = grid_sample(self.grid, where[None, None, None], align_corners=True).view(4, -1)
        return (10 * values[0]).exp() / scale, 10 * values[1:].T

    def colour(self, features, directions, frame):
        return features.sigmoid()


def test_a_users_own_field_trains_resumes_and_reopens(tiny_scene, tmp_path):
    for steps in (40, 100):
        raykiln.train(tiny_scene, tmp_path, field=Voxels(), steps=steps, batch_samples=8192)
    assert raykiln.evaluate(raykiln.load(tmp_path, field=Voxels())).psnr > 16
    with pytest.raises(RaykilnError, match="your own field, Voxels"):
        raykiln.load(tmp_path)


def test_a_users_own_field_is_told_where_the_scene_is(room_scene, tmp_path):
    field = Voxels()
    raykiln.train(room_scene, tmp_path, field=field, box=(1, 2, 3, 5, 6, 7), steps=1)
    where, scale = field.to_cube(torch.tensor([[3.0, 4, 5], [5, 4, 3], [3, 2004, 5]]))
    assert np.allclose(where, [[0, 0, 0], [2 / 3, 0, -2 / 3], [0, 1, 0]], atol=1e-3)
    assert scale.tolist() == [2, 2, 2000]
