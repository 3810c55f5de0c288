import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from raykiln.compat.jnerf_config import read_config
from raykiln.evaluation.metrics import psnr

NERF = """
model = dict(_cover_=True, type="OriginNeRFNetworks")
encoder = dict(
    pos_encoder=dict(type="FrequencyEncoder", multires=10),
    dir_encoder=dict(type="FrequencyEncoder", multires=4),
)
optim = dict(lr=1e-2)
n_rays_per_batch = 1024
"""


def changed(lines, base="ngp_base.py"):
    Path("changed.py").write_text(f"_base_ = {base!r}\n{lines}\n")
    return "run --config-file changed.py"


@pytest.mark.parametrize("config", ["ngp_base.py", "ngp_base.yaml"])
def test_the_base_config_trains_and_then_tests(config, report_of):
    assert report_of(f"run --config-file {config} --dry-run")["commands"] == [
        "raykiln train data/lego --out logs/lego "
        "--learning-rate 0.005 --batch-samples 262144 --steps 40000",
        "raykiln eval logs/lego --out logs/lego/test --data data/lego --split test",
    ]


@pytest.mark.parametrize("config", ["ngp_base.py", "ngp_fox.py", "ngp_base.yaml"])
@pytest.mark.parametrize("task", ["train", "train --seconds 5", "test", "render"])
def test_every_key_is_either_honoured_or_reported(config, task, report_of):
    report = report_of(f"run --config-file {config} --task {task} --dry-run")
    assert sorted([*report["honoured"], *report["no_effect"]]) == sorted(read_config(Path(config)))


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("ema = None", "--learning-rate 0.1 "),
        ("ema = dict(decay=0.9)", "--learning-rate 0.01 "),
        ("tot_train_steps = 1e3", "--steps 1000"),
        (
            "dataset = dict(train=dict(type='LLFFDataset', factor=8, llffhold=4, aabb_scale=64))",
            "--format llff --downscale 8.0 --holdout 4",
        ),
        (
            NERF,
            "--model nerf-sh --nerf-head view --nerf-sparsity 0 --nerf-rays 1024 "
            "--learning-rate 0.0005",
        ),
    ],
    ids=["no ema", "ema", "steps", "llff", "nerf"],
)
def test_keys_become_options(lines, options, report_of):
    assert options in report_of(f"{changed(lines)} --dry-run")["commands"][0]


def test_seconds_replace_the_schedule(report_of):
    report = report_of("run --config-file ngp_fox.py --seconds 5 --dry-run")
    assert report["commands"][0] == "raykiln train data/fox --out logs/fox --seconds 5.0"
    assert {"tot_train_steps", "target_batch_size", "optim.lr"} <= set(report["no_effect"])


def test_what_changes_nothing_is_reported(report_of):
    lines = "tot_train_step = 5; dataset_dir = 'other'; dataset = dict(val=dict(root_dir='other'))"
    flags = "--save_dir a.mp4 --mcube_threshold 1 --dry-run"
    reasons = report_of(f"{changed(lines)} {flags}")["no_effect"]
    assert "is it tot_train_steps?" in reasons["tot_train_step"]
    assert {"dataset_dir", "dataset.val.root_dir", "--save_dir", "--mcube_threshold"} < set(reasons)


@pytest.mark.parametrize(
    ("lines", "flags", "cause"),
    [
        ("sampler = dict(n=1); model = dict(type='Mip')", "", "model.type = 'Mip' is not supp"),
        ("optim = dict(lrr=1)", "", "optim.lrr is unknown (is it optim.lr?)"),
        ("optim = dict(lr='fast')", "", "optim.lr takes a number, not 'fast'"),
        ("ema = dict(decay=1)", "", "ema.decay"),
        ("encoder = dict(pos_encoder=dict(type='FrequencyEncoder'))", "", "goes with HashEncoder"),
        ("dataset = dict(train=dict(correct_pose=[1, 1, 1]))", "", "OpenGL"),
        ("dataset = dict(train=dict(mode='test'))", "", "only train"),
        ("ckpt_path = 'old/params.pkl'", "--task test", "never read"),
        ("exp_name = None", "", "changed.py: exp_name is needed"),
        ("target_batch_size = 1 << 40", "", "--batch-samples must be"),
        ("", "--task render --save_dir videos", ".mp4"),
        ("", "--task validate_mesh", "not a NeuS config"),
        ("", "--type mesh", "not a NeuS config"),
        ("", "--seconds 1 --steps 1", "not both"),
    ],
)
def test_what_cannot_be_done_is_refused(lines, flags, cause, complaint_of):
    assert cause in complaint_of(f"{changed(lines)} {flags}")


@pytest.mark.parametrize(("config", "name"), [("ngp_base.py", "lego"), ("ngp_fox.py", "fox")])
def test_the_configs_train(config, name, tiny_scene, report_of):
    Path("data").mkdir()
    Path("data", name).symlink_to(tiny_scene)
    report = report_of(changed("target_batch_size = 1 << 10; tot_train_steps = 3", config))
    assert (report["steps"], report["run"], report["views"]) == (3, f"logs/{name}", 3)


def test_outputs_land_where_jnerf_puts_them(tiny_scene, tiny_run, report_of):
    shutil.copytree(tiny_run, "logs/lego")
    command = changed(f"dataset = dict(test=dict(root_dir={str(tiny_scene)!r}))")
    tested = report_of(f"{command} --task test")
    for view, score in enumerate(tested["per_view"]):
        pair = (Image.open(f"logs/lego/test/lego_{kind}_{view}.png") for kind in ("r", "gt"))
        assert psnr(*map(np.array, pair)) == pytest.approx(score["psnr"])
    report_of(f"{command} --task render")
    with av.open("logs/lego/demo.mp4") as video:
        assert (video.streams[0].frames, video.streams[0].average_rate) == (80, 28)
