"""--refine and eval --align, on the demo scene with its poses and exposures spoilt."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import raykiln
from raykiln.data.camera_files import read_cameras
from raykiln.demo_scene import demo_cameras
from raykiln.errors import Interrupted
from raykiln.evaluation.alignment import aligned
from raykiln.geometry.corrections import corrected
from raykiln.runs.folder import RunFolder
from raykiln.sampling.rig_priors import GainPrior
from raykiln.training.loop import Trainer

SMALL = {"ngp": {"batch_samples": 8192, "log2_entries": 14}, "splat": {}}
LOG_GAINS = np.random.default_rng(0).uniform(-0.2, 0, (24, 3))


@pytest.fixture(scope="module")
def spoilt(tiny_scene, tmp_path_factory):
    """Each training camera is turned by 2°, which is about three pixels."""
    folder = shutil.copytree(tiny_scene, tmp_path_factory.mktemp("spoilt") / "scene")
    listing = json.loads((folder / "transforms_train.json").read_text())
    angles = np.random.default_rng(0).permutation(24) * (2 * np.pi / 24)
    for frame, angle, log_gains in zip(listing["frames"], angles, LOG_GAINS, strict=True):
        pose = np.array(frame["transform_matrix"])
        turn = Rotation.from_rotvec([2 * np.cos(angle), 2 * np.sin(angle), 0], degrees=True)
        pose[:3, :3] @= turn.as_matrix()
        frame["transform_matrix"] = pose.tolist()
        path = (folder / frame["file_path"]).with_suffix(".png")
        pixels = np.array(Image.open(path))
        pixels[..., :3] = np.round(pixels[..., :3] * np.exp(log_gains))
        Image.fromarray(pixels).save(path)
    (folder / "transforms_train.json").write_text(json.dumps(listing))
    return folder


def aim_error(cameras, true):
    """In pixels: where the cameras see the middle of the scene, against where they should."""
    middle = torch.zeros(1, 3)
    places = [[torch.cat(c.project(middle)[:2]) for c in group] for group in (cameras, true)]
    return float((torch.stack(places[0]) - torch.stack(places[1])).norm(dim=1).mean())


@pytest.mark.parametrize("model", SMALL)
def test_poses_and_gains_are_recovered_and_written_out(spoilt, tiny_scene, tmp_path, model):
    report = raykiln.train(spoilt, tmp_path, model=model, steps=300, refine="all", **SMALL[model])
    true = read_cameras(tiny_scene / "transforms_train.json")
    refined = read_cameras(tmp_path / "refined_cameras.json")
    assert (
        aim_error(refined, true)
        < aim_error(read_cameras(spoilt / "transforms_train.json"), true) / 4
    )
    assert report.to_json()["camera_shift_degrees"] == pytest.approx(2, abs=0.6)
    assert refined[5].is_like(raykiln.load(tmp_path).scene_info.cameras[5])
    frames = json.loads((tmp_path / "refined_cameras.json").read_text())["frames"]
    log_gains = np.log([frame["gain"] for frame in frames])
    assert log_gains.mean(0) == pytest.approx(0, abs=1e-9)
    # What is linear in the direction cannot be told from the scene's own view-dependent colour.
    linear = np.array([(1, *camera.forward) for camera in true])
    rest = np.eye(24) - linear @ np.linalg.pinv(linear)
    assert (rest @ (log_gains - LOG_GAINS)).std() < 0.6 * (rest @ LOG_GAINS).std()


@pytest.mark.parametrize("model", SMALL)
def test_a_stopped_run_resumes_to_the_same_bits(spoilt, tmp_path, monkeypatch, model):
    options = {"model": model, "steps": 60, "refine": "all", **SMALL[model]}
    raykiln.train(spoilt, tmp_path / "whole", **options)
    run = Trainer.run

    def stopping(trainer, callbacks, stop, *rest):
        def signal(_, progress):
            if progress.step >= 30 and trainer.budget.steps == 60:
                stop.signal_number = 2

        run(trainer, [*callbacks, signal], stop, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run", stopping)
        with pytest.raises(Interrupted):
            raykiln.train(spoilt, tmp_path / "parts", **options)
    raykiln.train(tmp_path / "parts")
    whole, parts = (RunFolder(tmp_path / name).read("field").tensors for name in ("whole", "parts"))
    assert whole["rig.values"].any()
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_alignment_finds_the_camera_and_the_exposure_of_a_picture(tiny_run):
    model = raykiln.load(tiny_run)
    true = model.scene_info.cameras[3].resized(128, 128)
    picture = model.render(true)
    picture.colour[:] *= (0.8, 0.9, 0.7)
    photo = picture.to_uint8()
    (wrong,) = corrected([true], np.array([[0.03, -0.02, 0.05, 0.02, -0.03, 0.02, 0.01]]))
    camera, fitted = aligned(model, wrong, photo, None, (1.0, 1.0, 1.0))
    assert aim_error([camera], [true]) < 0.05
    assert np.abs(fitted.to_uint8() - photo.astype(int)).mean() < 0.3


def test_the_aligned_score_stands_beside_the_plain_one(tiny_run, spoilt):
    report = raykiln.evaluate(raykiln.load(tiny_run), spoilt, split="train", align=True)
    assert report.psnr_aligned > report.psnr + 5


@pytest.mark.parametrize(("slope", "kept"), [(0.05, 0), (0.5, 1)])
def test_a_slight_trend_in_the_gains_is_left_to_the_scene_and_a_steep_one_is_not(slope, kept):
    cameras = demo_cameras("train", 60, 16)
    across = np.array([camera.forward[:1] for camera in cameras])
    across -= across.mean()
    wanted = slope * across + np.random.default_rng(0).normal(0, 0.06, (60, 3))
    prior, log_gains = GainPrior(cameras), np.zeros((60, 3))
    for rate in np.geomspace(0.03, 0.001, 100):
        log_gains = prior.stepped(log_gains, rate * np.sign(wanted - wanted.mean(0) - log_gains))
    assert np.polyfit(across[:, 0], log_gains.mean(1), 1)[0] / slope == pytest.approx(kept, abs=0.2)
    assert np.corrcoef(np.diff(log_gains).ravel(), np.diff(wanted).ravel())[0, 1] > 0.9
