from pathlib import Path

import pytest

RUN = "run --config-file neus_wmask.py --type mesh"


def test_training_takes_every_view_and_as_many_rays(report_of):
    report = report_of(f"{RUN} --task train --dry-run")
    assert report["commands"] == [
        "raykiln train dataset/dtu_scan24/cameras_sphere.npz --out log/dtu_scan24/wmask "
        "--model neus --holdout 0 --steps 12500"
    ]
    assert {"end_iter", "batch_size", "dataset.object_cameras_name"} < set(report["honoured"])
    assert not any("not a key" in why for why in report["no_effect"].values())


def test_a_budget_replaces_the_step_count(report_of):
    report = report_of(f"{RUN} --seconds 300 --dry-run")
    assert report["commands"][0].endswith("--holdout 0 --seconds 300.0")
    assert {"end_iter", "batch_size"} < set(report["no_effect"])


def test_validate_mesh_writes_where_jnerf_does(report_of):
    report = report_of(f"{RUN} --task validate_mesh --mcube_threshold 0.1 --dry-run")
    assert report["commands"] == [
        "raykiln mesh log/dtu_scan24/wmask --out log/dtu_scan24/wmask/meshes_512/00100000.ply "
        "--resolution 512"
    ]
    assert "--mcube_threshold" in report["no_effect"]


@pytest.mark.parametrize(
    ("lines", "flags", "cause"),
    [
        ("", "--task test", "only train and validate_mesh"),
        ("render = dict(n_sample=1)", "", "(is it render.n_samples?)"),
        ("base_exp_dir = None", "", "base_exp_dir is needed"),
        ("batch_size = 0", "", "--steps must be"),
    ],
)
def test_what_cannot_be_done_is_refused(lines, flags, cause, complaint_of):
    Path("changed.py").write_text(f"_base_ = 'neus_wmask.py'\n{lines}\n")
    assert cause in complaint_of(f"run --config-file changed.py --type mesh {flags}")
