import json
import shutil

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from raykiln.api.evaluate import evaluate
from raykiln.api.load import load
from raykiln.cli.main import main
from raykiln.errors import RaykilnError
from raykiln.octree.npz import write_octree
from tests.trees import ball_tree


def test_the_command_records_scores_that_its_pictures_bear_out(tiny_run, tmp_path, capsys):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    assert main(["eval", str(run), "--json"]) == 0
    report, folder = json.loads(capsys.readouterr().out), run / "eval/test"
    assert json.loads((folder / "scores.json").read_text()) == {"format_version": 1, **report}
    assert (report["views"], report["background"]) == (3, "white")
    scores = [
        peak_signal_noise_ratio(
            *(
                np.array(Image.open(folder / f"00{n}_{kind}.png"))
                for kind in ("truth", "prediction")
            )
        )
        for n in range(3)
    ]
    assert [view["psnr"] for view in report["per_view"]] == pytest.approx(scores)
    assert report["psnr"] == pytest.approx(np.mean(scores))
    assert report["psnr"] > 15


def test_a_loaded_model_is_scored_without_writing(tiny_run):
    report = evaluate(load(tiny_run), split="val")
    assert (report.views, report.out) == (2, None)


def test_an_octree_needs_data_and_is_scored_beside_itself(tiny_scene, tmp_path):
    write_octree(tmp_path / "ball.npz", ball_tree())
    with pytest.raises(RaykilnError, match="--data"):
        evaluate(tmp_path / "ball.npz")
    assert evaluate(tmp_path / "ball.npz", tiny_scene).views == 3
    assert (tmp_path / "ball-eval/test/002_error.png").is_file()


def test_a_missing_split_is_named(tiny_run, tiny_scene, tmp_path):
    data = shutil.copytree(tiny_scene, tmp_path / "data")
    (data / "transforms_val.json").unlink()
    with pytest.raises(RaykilnError, match=r"no val views\. Try --split test or train"):
        evaluate(tiny_run, data, split="val")


def test_the_background_is_behind_both_the_prediction_and_the_truth(tiny_run, tmp_path):
    report = evaluate(tiny_run, out=tmp_path, split="val", background="black")
    assert report.background == "black"
    assert report.psnr > 15
    for kind in ("truth", "prediction"):
        assert np.array(Image.open(tmp_path / f"000_{kind}.png"))[0, 0].max() < 8


def test_lpips_is_the_mean_of_the_views_scores(tiny_run, monkeypatch):
    scores = iter([0.1, 0.4])
    monkeypatch.setattr("raykiln.api.evaluate.load_lpips", lambda _: lambda *_: next(scores))
    report = evaluate(load(tiny_run), split="val", lpips=True)
    assert [view.lpips for view in report.per_view] == [0.1, 0.4]
    assert report.lpips == pytest.approx(0.25)
