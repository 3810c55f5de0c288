"""Runs as people use them: reading what one was, resuming it, and comparing several."""

import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import raykiln
from raykiln import RaykilnError
from raykiln.cli.main import main
from raykiln.data.read import read_scene
from raykiln.evaluation.held_out import _strided, score_held_out
from raykiln.geometry.lenses import Lens
from raykiln.methods.options import plan_training
from raykiln.methods.registry import METHODS, Entry
from raykiln.methods.settings import HarmonicsSettings, RateSettings
from raykiln.runs.folder import RunFolder
from raykiln.settings.data import DataSettings
from tests.datasets import assert_same_rays, write_transforms

SMALL = {"batch_samples": 1024, "log2_entries": 10, "device": "cpu"}
FLAGS = {
    "ngp-sh": "--model ngp-sh --sh-degree 1 --batch-samples 1024 --log2-entries 10",
    "splat": "--model splat --sh-degree 1 --max-splats 300",
}
TREE = Path(__file__).parents[1] / "stored/format-1/plain.npz"


def run_json(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module", params=FLAGS)
def trained(request, tiny_scene, tmp_path_factory):
    run = tmp_path_factory.mktemp("trained") / "run"
    flags = [*FLAGS[request.param].split(), "--steps", "12", "--seed", "3", "--memory", "1GB"]
    assert main(["train", str(tiny_scene), "--out", str(run), *flags]) == 0
    return run, flags


def test_a_run_says_how_it_was_trained(trained, tiny_scene, capsys):
    run, flags = trained
    report = run_json(capsys, "inspect", run)
    words = shlex.split(report["command"])
    assert words[:5] == ["raykiln", "train", str(tiny_scene), "--out", str(run)]
    assert dict(zip(words[5::2], words[6::2], strict=True)) == dict(
        zip(flags[::2], flags[1::2], strict=True)
    )
    assert (report["steps"], report["finished"], report["views"]) == (12, True, 24)
    record = json.loads((run / "settings.json").read_text())
    assert {**record, "run": str(run)} == {**report, "kind": "raykiln run", "format_version": 1}
    assert main(["inspect", str(run)]) == 0
    assert "seed=3" in capsys.readouterr().out


def test_a_copy_resumes_with_no_flags_but_not_with_other_ones(trained, tmp_path, capsys):
    run = shutil.copytree(trained[0], tmp_path / "copy")
    before = raykiln.inspect(run).settings
    report = run_json(capsys, "train", run, "--steps", 14)
    assert raykiln.inspect(run).settings == {**before, "steps": 14}
    assert not list(run.glob("earlier-*"))
    scores = run_json(capsys, "eval", run, "--split", "val")
    assert (report["held_out_split"], report["held_out_views"]) == ("val", 2)
    assert report["held_out_psnr"] == pytest.approx(scores["psnr"], abs=0.01)
    assert json.loads((run / "eval/val/scores.json").read_text())["step"] == 14
    for flag, default in [("--model", "ngp"), ("--seed", "0")]:
        assert main(["train", str(run), flag, default]) == 2
        assert f"{flag} is {default}, but the run has" in capsys.readouterr().err


def test_a_loaded_model_gives_its_cameras_box_and_up(trained, tiny_scene):
    model = raykiln.load(trained[0])
    frames = read_scene(tiny_scene, DataSettings()).split("train")
    assert_same_rays(model.cameras, [frame.camera for frame in frames], 0.02)
    assert model.up == pytest.approx((0, 0, 1), abs=0.05)
    assert 0.5 < min(np.subtract(model.box[3:], model.box[:3])) < 3


@pytest.mark.parametrize("model", ["ngp", "nerf-sh"])
def test_a_given_box_replaces_the_fitted_one(tiny_scene, tmp_path, model):
    box = (-0.5, -0.4, -0.3, 0.6, 0.7, 0.8)
    small = SMALL if model == "ngp" else {"nerf_width": 4, "nerf_depth": 1, "nerf_rays": 4}
    raykiln.train(tiny_scene, tmp_path, model=model, box=box, steps=1, **small)
    assert raykiln.train(tmp_path, steps=2).steps == 2
    assert raykiln.load(tmp_path).box == box


def test_several_models_are_scored_in_one_table(tiny_run, tiny_scene, tmp_path, capsys):
    command = ["eval", tiny_run, TREE, "--data", tiny_scene, "--out", tmp_path, "--downscale", 2]
    reports = run_json(capsys, *command)["models"]
    assert [(r["step"], r["per_view"][0]["width"]) for r in reports] == [(400, 32), (None, 32)]
    assert len(list(tmp_path.glob("*/scores.json"))) == 2
    assert main(list(map(str, command))) == 0
    _, *rows = capsys.readouterr().out.splitlines()
    assert [row.split()[2] for row in rows] == [f"{report['psnr']:.2f}" for report in reports]
    assert all("3 test" in row for row in rows)


def test_a_quick_score_takes_exactly_some_of_the_pixels(tiny_run, tiny_scene):
    camera = raykiln.Camera(np.eye(4), 11, 7, 9, 8, 5.2, 3.1, Lens(k1=0.1))
    every = camera.rays().directions.view(7, 11, 3)
    assert np.allclose(
        _strided(camera, 3).rays().directions, every[::3, ::3].flatten(0, 1), atol=1e-6
    )
    model = raykiln.load(tiny_run)
    quick = score_held_out(model, read_scene(tiny_scene, DataSettings()), most_rays=2048)
    assert quick.psnr == pytest.approx(raykiln.evaluate(model, split="val").psnr, abs=0.5)


def test_a_large_gap_to_the_held_out_views_comes_with_advice(
    tiny_run, tiny_scene, tmp_path, capsys
):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    assert main(["train", str(run)]) == 0
    output = capsys.readouterr()
    assert "on 2 held-out val views" in output.out
    assert "more photos" not in output.err
    data = shutil.copytree(tiny_scene, tmp_path / "data")
    for path in data.glob("val/*.png"):
        Image.open(path).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path)
    assert main(["train", str(data), "--out", str(run)]) == 0
    assert "more photos" in capsys.readouterr().err


def test_training_keeps_the_files_that_were_in_its_folder(tiny_scene, tmp_path):
    for name in ("metrics.jsonl", "settings.json"):
        (tmp_path / name).write_text('{"mine": 1}')
    raykiln.train(tiny_scene, tmp_path, steps=1, **SMALL)
    assert [path.read_text() for path in tmp_path.glob("earlier-1/*")] == ['{"mine": 1}'] * 2


def test_the_demo_leaves_a_data_set_alone(tmp_path):
    data = write_transforms(tmp_path / "data", name="transforms_train.json")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(RaykilnError, match="not the demo's"):
        raykiln.demo(data.parent)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("refusals", [1, 8, 1000])
def test_a_checkpoint_that_is_open_elsewhere_loses_no_training(
    tiny_scene, tmp_path, monkeypatch, refusals
):
    """Windows refuses to rename onto a file that another program has open."""
    checkpoint = RunFolder(tmp_path).checkpoint
    left = iter(range(refusals))
    replace = Path.replace

    def as_on_windows(new, path):
        if path == checkpoint and next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(new, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("raykiln.runs.files._RENAME_WAITS", (0,) * 5)
    options = {"steps": 2, "save_every": 0, **SMALL}
    if refusals < 1000:
        raykiln.train(tiny_scene, tmp_path, **options)
    else:
        with pytest.raises(RaykilnError, match=r"has it open.*saved in .*checkpoint-2\."):
            raykiln.train(tiny_scene, tmp_path, **options)
        replace(tmp_path / "checkpoint-2.safetensors", checkpoint)
    assert raykiln.inspect(tmp_path).steps == 2


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--learning-rate 1e300", "--learning-rate must be"),
        (f"--steps {10**400}", "--steps must be"),
        (f"--steps {10**300}", "--steps must be"),
        (f"--holdout {10**30}", "--holdout must be"),
        (f"--memory {10**400}GB", "--memory takes a size"),
        ("--model splat --max-splats 5", "--max-splats must be"),
        ("--box 0 0 0 1 1 0", "--box takes"),
        ("--out " + os.fsdecode(b"run\xff"), "UTF-8"),
    ],
    ids=range(8),
)
def test_an_absurd_value_is_one_message_and_makes_no_folder(
    tiny_scene, tmp_path, monkeypatch, capsys, flags, complaint
):
    monkeypatch.chdir(tmp_path)
    out = [] if "--out" in flags else ["--out", "run"]
    assert main(["train", str(tiny_scene), *out, *flags.split()]) == 2
    assert complaint in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_flag_that_does_not_apply_says_so(tiny_scene, tmp_path, capsys):
    raykiln.train(tiny_scene, tmp_path, steps=1, nerf_width=8, max_splats=200, port=1, **SMALL)
    warnings = capsys.readouterr().err
    assert "--nerf-width has no effect on --model ngp. It is for --model nerf-sh." in warnings
    assert "--max-splats has no effect" in warnings
    assert "--port 1 has no effect without --view" in warnings


@dataclass(frozen=True, kw_only=True)
class NovelSettings(HarmonicsSettings, RateSettings):
    """Its bases are in the opposite order to those of the other methods."""

    novelty: int = 3
    """How novel."""


def test_a_line_in_the_registry_gives_a_method_its_flags(monkeypatch, capsys):
    monkeypatch.setitem(METHODS, "novel", Entry("nowhere", NovelSettings, "a new idea"))
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert re.search(r"--novelty INT +How novel\. \(default: 3\)", capsys.readouterr().out)
    plan = plan_training({"model": "novel", "novelty": 5, "sh_degree": 1})
    assert plan.method == NovelSettings(novelty=5, sh_degree=1)


def test_help_begins_with_the_common_flags(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    flags = re.findall(r"^[│ ] (--[a-z][\w-]*)", capsys.readouterr().out, re.MULTILINE)
    assert flags[:4] == ["--out", "--model", "--seconds", "--steps"]
    assert flags[-1].startswith("--nerf-")
