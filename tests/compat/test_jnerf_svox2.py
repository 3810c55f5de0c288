from pathlib import Path

import pytest

RUN = "run --config-file svox2_base.py"


def test_training_takes_as_many_rays_and_the_last_grid(report_of):
    report = report_of(f"{RUN} --dry-run")
    assert report["commands"] == [
        "raykiln train data/lego --out logs/lego --model plenoxels --steps 78125 "
        "--grid-resolution 512",
        "raykiln eval logs/lego --out logs/lego/test --data data/lego --split test",
    ]
    assert {"n_iters", "batch_size", "reso_list", "model.basis_dim"} < set(report["honoured"])
    assert not any("not a key" in why for why in report["no_effect"].values())


def test_it_trains_and_tests_on_a_budget_of_ours(report_of, tiny_scene):
    Path("data").mkdir()
    Path("data/lego").symlink_to(tiny_scene)
    report = report_of(f"{RUN} --steps 40 --device cpu")
    assert {"n_iters", "reso_list"} < set(report["no_effect"])
    assert report["psnr"] > 18
    assert Path("logs/lego/test/lego_r_0.png").exists()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("reso_list = [256, 512]", "reso_list takes a list of sizes"),
        ("reso_list = 512", "reso_list takes a list of sizes"),
        ("reso_list = [[1024] * 3]", "--grid-resolution must be"),
        ("dataset = dict(train=dict(roots='a'))", "(is it dataset.train.root?)"),
        ("n_iters = None", "n_iters is needed"),
    ],
)
def test_what_cannot_be_done_is_refused(lines, cause, complaint_of):
    Path("changed.py").write_text(f"_base_ = 'svox2_base.py'\n{lines}\n")
    assert cause in complaint_of("run --config-file changed.py")
