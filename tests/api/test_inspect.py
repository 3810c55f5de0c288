import json

import pytest

from raykiln.cli.main import main
from raykiln.images import read_image
from tests.datasets import transforms_document, write_transforms


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYKILN_CACHE", str(tmp_path / "cache"))
    root = write_transforms(tmp_path / "data", transforms_document(k1=0.1))
    (root / "images/p3.png").unlink()
    return root


def test_the_report_and_the_picture(root, capsys):
    out = root.parent / "cameras.png"
    assert main(["inspect", str(root), "--downscale", "2", "--out", str(out), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["frames"], report["skipped"]) == ("transforms", 8, 1)
    assert report["splits"] == {"train": 7, "val": 0, "test": 1}
    assert (report["sizes"], report["lenses"]) == ({"24x16": 8}, {"radial": 8})
    assert report["memory_bytes"] == 7 * 24 * 16 * 4
    red, _, blue, _ = read_image(out)[100:500].astype(int).transpose(2, 0, 1)
    assert (red > blue + 100).sum() > 500, "the box"
    assert (blue > red + 100).sum() > 500, "the training cameras"


def test_the_summary_says_what_was_skipped_and_assumed(root, capsys):
    assert main(["inspect", str(root)]) == 0
    summary = capsys.readouterr().out
    assert "1 missing: images/p3.png" in summary
    assert "one frame in 8 is held out" in summary
    assert (root.parent / "cache/inspect/data-cameras.png").is_file()


def test_a_truncated_image_is_found(root, capsys):
    path = root / "images/p7.png"
    path.write_bytes(path.read_bytes()[:-500])
    assert main(["inspect", str(root)]) == 2
    assert "p7.png" in capsys.readouterr().err
