from pathlib import Path

import pytest

import raykiln

MULTICAM = """
dataset = dict(
    _cover_=True,
    train=dict(type="Multicam", data_dir="ms", split="train", batch_size=3072, batch_type="all"),
    test=dict(type="Multicam", data_dir="ms", split="val", batch_size=1),
)
"""


def changed(lines):
    Path("changed.py").write_text(f"_base_ = 'mip.py'\n{lines}\n")
    return "run --config-file changed.py"


def test_it_becomes_an_antialiased_grid_and_says_so(report_of):
    report = report_of("run --config-file mip.py --dry-run")
    data = "nerf_data/nerf_synthetic/lego"
    assert report["commands"] == [
        f"raykiln train {data} --out logs/lego_sss --antialias --steps 2813",
        f"raykiln eval logs/lego_sss --out logs/lego_sss/test --data {data} --split test",
    ]
    assert "hash grid with --antialias" in report["no_effect"]["model.type"]
    assert not any("not a key" in why for why in report["no_effect"].values())


def test_multicam_is_the_multi_scale_format(report_of):
    train, test = report_of(f"{changed(MULTICAM)} --dry-run")["commands"]
    assert train.endswith("ms --out logs/lego_sss --format mipnerf --antialias --steps 30001")
    assert test.endswith("--data ms --split val")


def test_without_integration_it_is_the_plain_grid(report_of):
    report = report_of(f"{changed('disable_integration = True')} --seconds 9 --dry-run")
    assert report["commands"][0].endswith("--out logs/lego_sss --seconds 9.0")
    assert "disable_integration" in report["honoured"]


def test_it_trains_and_tests(report_of, tiny_scene):
    folder = f"dict(root_dir={str(tiny_scene)!r})"
    report = report_of(f"{changed(f'dataset = dict(train={folder}, test={folder})')} --steps 4")
    assert report["views"] == 3
    assert raykiln.inspect("logs/lego_sss").settings["antialias"]
    assert Path("logs/lego_sss/test/lego_sss_r_2.png").exists()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("dataset = dict(train=dict(type='LLFF'))", "only Blender or Blenders or Multicam"),
        ("dataset = dict(_cover_=True, train=dict(type='Blender'))", "root_dir or a data_dir"),
        ("linearlog = dict(endlr=1)", "(is it linearlog.end_lr?)"),
    ],
)
def test_what_cannot_be_done_is_refused(lines, cause, complaint_of):
    assert cause in complaint_of(changed(lines))
