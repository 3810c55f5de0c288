import math
import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import trimesh
import yaml
from scipy.spatial.transform import Rotation

import raykiln
from raykiln.compat.forecast import forecast
from raykiln.compat.orbit import Orbit, angle_from_intrinsics
from raykiln.compat.plan import Call
from raykiln.compat.plenoctree_flags import FLAGS, split_flags
from raykiln.errors import RaykilnError
from raykiln.images import write_image
from raykiln.methods.ngp.field import GridShField
from tests.stored.make_svox_ndc import STORED as SVOX_NDC

SHARED = "--config blender --train_dir run --data_dir data"


@pytest.mark.parametrize(
    ("command", "translation"),
    [
        (
            "train --lr_delay_steps 50000 --lr_delay_mult 0.01",
            "train data --out run --format blender --model nerf-sh --nerf-head sh "
            "--learning-rate 0.0005 --nerf-rays 1024 --nerf-coarse-samples 64 "
            "--nerf-fine-samples 128 --nerf-warm-up-steps 50000 --nerf-warm-up-start 0.01 "
            "--nerf-final-rate 0.01 --nerf-sparsity-length 0.05 --sh-degree 3 --steps 2000000",
        ),
        ("train --fast", "train data --out run --format blender --model ngp-sh --sh-degree 3"),
        ("nerf_sh.eval --chunk 4096", "eval run --out run/test_preds --data data"),
        ("eval --render_path", "render run --out run/path_renders"),
        (
            "gen_video --elevation -45 --width 400",
            "render run --out run/video/e450/video.mp4 --poses run/video/e450/poses.json "
            "--size 400 800 --fps 20",
        ),
        (
            "gen_mesh --reso '100 200 50' --c1 -1 --c2 '1 2 3' --iso 9",
            "mesh run --out run/mesh.obj --method density --resolution 200 "
            "--box -1.0 -1.0 -1.0 1.0 2.0 3.0 --level 9.0",
        ),
        (
            "extraction --output t.npz --autoscale --scale_alpha_thresh 0.1 --radius 1.4 "
            "--samples_per_cell 256 --no_early_stop --renderer_step_size 1e-5",
            "bake run --out t.npz --resolution 512 --sh-degree 3 --keep weight --samples 256 "
            "--threshold 0.001; eval t.npz --data data",
        ),
        (
            "extraction --noeval --init_grid_depth 6 --center '1 0 0' --radius '1 2 1' "
            "--bbox_scale 1.5 --bbox_cube --masking_mode sigma --alpha_thresh 0.1",
            "bake run --out tree.npz --resolution 128 --sh-degree 3 "
            "--box -2.0 -3.0 -3.0 4.0 3.0 3.0 --keep density --samples 8 --threshold 0.1",
        ),
        (
            "optimization --lr 1e7 --num_epochs 80 --nosgd --seconds 9",
            "tune tree.npz --out tree_opt.npz --data data --seconds 9.0",
        ),
        ("evaluation --input a.npz --write_images seen", "eval a.npz --out seen --data data"),
    ],
    ids=lambda text: text[:20],
)
def test_commands_are_translated_and_no_flag_is_lost(command, translation, report_of):
    report = report_of(f"plenoctree {command} {SHARED} --dry-run")
    assert "; ".join(report["commands"]).replace("raykiln ", "") == translation
    typed = set(re.findall(r"--(?:no(?!_))?(\w+)", f"{command} {SHARED}")) - {"fast", "seconds"}
    given = typed | set(yaml.safe_load(Path("blender.yaml").read_text()))
    assert sorted([*report["honoured"], *report["no_effect"]]) == sorted(given)


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("--dataset llff --autoscale", "--ndc --keep weight"),
        ("--dataset llff --z_max 0.9", "--box -1.5 -1.5 -1.5 1.5 1.5 0.9 --ndc --keep weight"),
        ("--dataset llff --spherify", "--resolution 512 --keep weight"),
        ("--z_min -0.5 --radius 1", "--box -1.0 -1.0 -0.5 1.0 1.0 1.0 --keep weight"),
    ],
)
def test_forward_facing_scenes_are_extracted_in_ndc(flags, ending, report_of):
    report = report_of(f"plenoctree extraction --train_dir run --fast --noeval {flags} --dry-run")
    assert report["commands"][0].endswith(ending)
    assert not {"z_min", "z_max", "spherify", "autoscale"} & set(report["no_effect"])


def test_a_tree_of_plenoctrees_own_is_scored_in_ndc(report_of):
    shutil.copytree(SVOX_NDC, "data")
    Path("data/tree_poses_bounds.npy").rename("data/poses_bounds.npy")
    Path("data/images").mkdir()
    model = raykiln.load(SVOX_NDC / "tree.npz")
    for number, camera in enumerate(model.cameras):
        picture = model.render(camera.resized(40, 30)).to_uint8()
        write_image(Path(f"data/images/{number}.png"), picture)
    report = report_of("plenoctree evaluation --dataset llff --data_dir data --input data/tree.npz")
    assert report["psnr"] > 50


@pytest.mark.parametrize(("flag", "model"), [("", "nerf-sh"), ("--fast", "ngp-sh")])
def test_the_config_of_spherical_gaussians_is_honoured(flag, model, report_of):
    Path("sg.yaml").write_text(Path("blender.yaml").read_text().replace("sh_deg: 3", "sg_dim: 25"))
    flags = f"--config sg --train_dir run --data_dir data {flag} --dry-run"
    train, bake = (report_of(f"plenoctree {name} {flags}") for name in ("train", "extraction"))
    assert f"--model {model}" in train["commands"][0] and "--sg-lobes 25" in train["commands"][0]
    for report in train, bake:
        assert "sg_dim" in report["honoured"] and "--sh-degree" not in report["commands"][0]


def test_flags_are_spelt_as_abseil_allows():
    words = "--eval=False -S 4 -autoscale --nobbox_cube --center -1e-3 --train-dir=a=b --fast x"
    flags = {"eval": "False", "samples_per_cell": "4", "autoscale": "true", "bbox_cube": "false"}
    flags |= {"center": "-1e-3", "train_dir": "a=b"}
    assert split_flags(words.split(), FLAGS["extraction"]) == (flags, ["--fast", "x"])


def test_the_config_overrides_flags_and_says_so(report_of):
    report = report_of(f"plenoctree train {SHARED} --fast --sh_deg 1 --factor 0 --dry-run")
    assert "--sh-degree 3" in report["commands"][0]
    assert [name for name in report["no_effect"] if name.startswith("--")] == ["--sh_deg"]


def test_our_own_options_are_reported_where_they_do_nothing(report_of):
    report = report_of(f"plenoctree eval {SHARED} --fast --seconds 3 --dry-run")
    assert {"--fast", "--seconds"} <= set(report["no_effect"])


def test_compression_keeps_what_exists(report_of):
    Path("min_alt").mkdir()
    Path("min_alt/a.npz").touch()
    command = "plenoctree compression a.npz trees/b.npz --bits 15 --dry-run"
    assert report_of(command)["commands"] == ["raykiln compress trees/b.npz --out min_alt/b.npz"]
    assert len(report_of(f"{command} --overwrite")["commands"]) == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("task_manager", "no command 'task_manager'"),
        ("train --data_dir data --fast", "train_dir is needed"),
        ("train --train_dir --data_dir data", "--train_dir needs a value"),
        ("train --config gone", "no config file at gone.yaml"),
        ("train --config typo.yaml", "typo.yaml: sh_degr is unknown (is it sh_deg?)"),
        ("train --sg_dim 25", "use_viewdirs to be false"),
        (f"train {SHARED} --sg_dim 25", "sh_deg to be unset"),
        ("train --dataset llff", "Add --fast"),
        ("train --max_steps 1.5", "max_steps takes a whole number"),
        ("train --use_viewdirs false", "false follows no flag"),
        ("gen_video --train_dir run -A 40", "radians"),
        ("gen_mesh --c1 '1 2'", "c1 takes one number or three"),
        ("extraction --z_min 0 --bbox_from_data", "center and radius"),
        ("extraction --is_jaxnerf_ckpt", "never read"),
        ("extraction --init_grid_depth 1e18", "only 1 or 2"),
        ("optimization --nosave", "always written"),
        (f"evaluation {SHARED} --write_vid a.mp4", "transforms_test.json"),
        ("compression", "Name a tree"),
        ("compression a/t.npz b/t.npz", "one name"),
    ],
)
def test_what_cannot_be_done_is_refused(command, cause, complaint_of):
    Path("typo.yaml").write_text("sh_degr: 3")
    assert cause in complaint_of(f"plenoctree {command}")


def test_the_orbit_is_nerfs_spherical_path():
    poses = Orbit((8, 8), 0.7, views=5, elevation=-30, radius=4, up=1).poses()
    z_up = np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]])
    for pose, turn in zip(poses, range(-180, 180, 72), strict=True):
        axes = z_up @ Rotation.from_euler("xy", [-30, -turn], degrees=True).as_matrix()
        np.testing.assert_allclose(pose[:3], np.column_stack([axes, 4 * axes[:, 2]]), atol=1e-12)


@pytest.mark.parametrize(("up", "zenith"), [(2, (0, 0, -1)), (3, (0, 1, 0)), (6, (-1, 0, 0))])
def test_the_orbit_goes_round_the_up_axis(up, zenith):
    poses = Orbit((8, 8), 0.7, views=5, elevation=-30, radius=4, up=up).poses()
    np.testing.assert_allclose(poses[:, :3, 3] @ zenith, 2)
    np.testing.assert_allclose(poses[:, :3, 1] @ zenith, math.cos(math.radians(30)))
    np.testing.assert_allclose(np.linalg.det(poses), 1)


def test_a_camera_matrix_gives_the_field_of_view():
    Path("k.txt").write_text("90 0 50\n0 110 50\n0 0 1\n")
    assert angle_from_intrinsics(Path("k.txt"), 200) == pytest.approx(math.pi / 2)
    with pytest.raises(RaykilnError, match="camera matrix"):
        angle_from_intrinsics(Path("blender.yaml"), 200)


def test_only_a_long_run_on_a_cpu_is_warned_of():
    def outlook(**options):
        return forecast(Call("train", Path("data"), Path("run"), {"device": "cpu", **options}))

    assert "days or more" in outlook(model="nerf-sh", steps=10**9)
    assert "10.5 billion samples" in outlook(steps=40_000, batch_samples=2**18)
    assert outlook(model="nerf-sh", seconds=5) is outlook(steps=9, batch_samples=2**18) is None


def test_the_papers_config_trains_the_mlp(tiny_scene, report_of):
    Path("data").symlink_to(tiny_scene)
    report = report_of(f"plenoctree train {SHARED} --net_width 8 --net_depth 2 --steps 2")
    assert report["steps"] == 2
    assert report["samples_per_second"] * report["train_seconds"] == pytest.approx(2 * 1024 * 256)


def test_fast_trains_a_hash_grid(tiny_scene, report_of):
    Path("data").symlink_to(tiny_scene)
    assert report_of(f"plenoctree train {SHARED} --fast --steps 2")["steps"] == 2
    assert isinstance(raykiln.load("run").field, GridShField)


def test_the_rest_of_the_pipeline(tiny_scene, tiny_run, report_of):
    def run(command):
        return report_of(f"plenoctree {command} {SHARED}")

    Path("data").symlink_to(tiny_scene)
    shutil.copytree(tiny_run, "run")
    field = run("eval")
    assert field["psnr"] > 17 and Path("run/test_preds/002.png").is_file()

    run("gen_video --num_views 3 --width 32 --height 24 --write_poses poses.txt")
    with av.open("run/video/e300/video.mp4") as video:
        assert (video.streams[0].frames, video.streams[0].codec_context.width) == (3, 32)
    assert np.loadtxt("poses.txt").shape == (12, 4)
    assert run("gen_mesh --reso 32")["faces"] == len(trimesh.load("run/mesh.obj").faces)

    assert run("extraction --autoscale --init_grid_depth 4 -S 2")["psnr"] > 17
    run("optimization --seconds 0.2")
    report_of("plenoctree compression tree_opt.npz")
    small = run("evaluation --input min_alt/tree_opt.npz --write_images seen --write_vid t.mp4")
    assert small["psnr"] > 17 and small["frames"] == 3
    assert Path("seen/002.png").is_file()
