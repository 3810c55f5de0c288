import dataclasses
import json
import os
import signal

import numpy as np
import pytest

from raykiln.api.bake import bake
from raykiln.api.evaluate import evaluate
from raykiln.api.tune import tune
from raykiln.cli.main import main
from raykiln.errors import Interrupted
from raykiln.images import write_image
from raykiln.octree import tune as tuning
from raykiln.octree.npz import read_octree, write_octree
from raykiln.octree.renderer import OctreeRenderer
from tests.octree.analytic import EvenSteps, ShEgg, cameras_round
from tests.trees import make_tree


@pytest.fixture(scope="module")
def tiny_tree(tiny_run, tmp_path_factory):
    return bake(tiny_run, tmp_path_factory.mktemp("baked") / "tree.npz", resolution=32).out


def run(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_run_is_baked_tuned_and_compressed_with_no_flags(tiny_run, tmp_path, capsys):
    source, scores = tiny_run, [evaluate(tiny_run, out=tmp_path).psnr]
    for command in "bake", "tune", "compress":
        out = tmp_path / f"{command} é.npz"
        report = run(capsys, command, source, "--out", out)
        assert (report["leaves"], report["bytes"]) == (
            read_octree(out).leaf_count,
            out.stat().st_size,
        )
        source, scores = out, [*scores, evaluate(out).psnr]
    field, baked, tuned, small = scores
    assert baked > field - 1 and tuned > max(baked + 0.1, field - 0.5) and small > tuned - 0.3
    assert abs(report["psnr_lost"]) < 0.3
    assert report["bytes"] < (tmp_path / "tune é.npz").stat().st_size / 4


def test_tuning_that_does_harm_writes_the_tree_unchanged(tiny_tree, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_COLOUR_RATE", -1.0)
    monkeypatch.setattr(tuning, "_DENSITY_RATE", -1.0)
    report = tune(tiny_tree, tmp_path / "tuned.npz", memory="1MB")
    assert report.gain == 0
    assert np.array_equal(np.load(report.out)["data"], np.load(tiny_tree)["data"])


def test_rates_that_are_far_too_high_are_lowered(tiny_tree, tmp_path, monkeypatch):
    usual = tune(tiny_tree, tmp_path / "tuned.npz").gain
    monkeypatch.setattr(tuning, "_COLOUR_RATE", 30.0)
    assert tune(tiny_tree, tmp_path / "tuned.npz").gain > 0.6 * usual > 0


def test_large_photos_are_shrunk_to_what_the_tree_can_show(tiny_run, tmp_path, monkeypatch):
    from raykiln.octree import targets

    widths, read = set(), targets.read_frame
    monkeypatch.setattr(targets, "read_frame", lambda f: widths.add(f.camera.width) or read(f))
    tune(bake(tiny_run, tmp_path / "tree.npz", resolution=8).out, tmp_path / "tuned.npz")
    assert 16 <= min(widths) <= max(widths) <= 32  # the box fills half of a picture or more


def test_a_signal_ends_tuning_with_a_result(tiny_tree, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "descend", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Interrupted, match="best tree so far"):
        tune(tiny_tree, tmp_path / "tuned.npz")
    assert read_octree(tmp_path / "tuned.npz").leaf_count == read_octree(tiny_tree).leaf_count


def test_tuning_never_reads_a_test_view(tiny_tree, tiny_scene, tmp_path, monkeypatch):
    from raykiln.octree import targets

    splits, read = set(), targets.read_frame
    monkeypatch.setattr(targets, "read_frame", lambda frame: splits.add(frame.split) or read(frame))
    tune(tiny_tree, tmp_path / "tuned.npz", tiny_scene, seconds=0.01)
    assert splits == {"train", "val"}


def photograph(model, folder):
    frames = []
    for number, camera in enumerate(model.scene_info.cameras):
        write_image(folder / f"{number}.png", model.render(camera).to_uint8())
        pose = camera.world_from_camera * (1, -1, -1, 1)
        frames.append({"file_path": f"{number}.png", "transform_matrix": pose.tolist()})
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "w": camera.width, "h": camera.height}
    (folder / "transforms.json").write_text(json.dumps({**lens, "frames": frames}))


def test_the_run_keeps_the_background_out_of_the_box(tmp_path, capsys):
    model = EvenSteps(ShEgg(walled=True), cameras_round(24, 32))
    photograph(model, tmp_path)
    tree = read_octree(bake(model, tmp_path / "tree.npz", resolution=16).out)
    write_octree(tmp_path / "tree.npz", dataclasses.replace(tree, panorama=None))

    def opacity(run):
        tuned = read_octree(tune(tmp_path / "tree.npz", tmp_path / "tuned.npz", tmp_path, run).out)
        return (
            OctreeRenderer(tuned, model.compute).render(model.scene_info.cameras[1]).opacity.sum()
        )

    true = EvenSteps(ShEgg()).render(model.scene_info.cameras[1]).opacity.sum()
    assert opacity(model) == pytest.approx(true, rel=0.1)
    assert "--run" not in capsys.readouterr().err
    assert opacity(None) > 1.15 * true
    assert "--run" in capsys.readouterr().err


def test_compress_works_with_no_data_at_hand(tmp_path, capsys):
    write_octree(tmp_path / "tree.npz", make_tree("SH9"))
    report = run(
        capsys,
        "compress",
        tmp_path / "tree.npz",
        "--out",
        tmp_path / "tree.npz",
        "--max-size",
        "30kB",
    )
    assert report["psnr_lost"] is None and report["bytes"] <= 30_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bake {tree} --out {folder}/t.npz", "not an octree"),
        ("bake {run} --out {folder}/t.ply", ".npz file"),
        ("bake {run} --out {tree}/t.npz", "Cannot write"),
        ("tune {run} --out {folder}/t.npz", "raykiln bake"),
        ("tune {folder}/empty.npz --out {folder}/t.npz", "is empty"),
        ("tune {folder}/SH9.npz --out {folder}/t.npz", "--data"),
        ("tune {tree} --out {folder}/t.npz --seconds 0", "--seconds"),
        ("compress {tree} --out {folder}/t.npz --max-size big", "--max-size"),
        ("compress {tree} --out {folder}/t.npz --data {folder}/absent", "absent"),
    ],
)
def test_a_mistake_is_explained(line, message, tiny_tree, tiny_run, tmp_path, capsys):
    for kind in "empty", "SH9":
        write_octree(tmp_path / f"{kind}.npz", make_tree(kind))
    places = {"tree": tiny_tree, "run": tiny_run, "folder": tmp_path}
    assert main([word.format(**places) for word in line.split()]) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["SH9.npz", "empty.npz"]
