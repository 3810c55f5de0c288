import dataclasses
import json

import numpy as np
import pytest
import torch

import raykiln
from raykiln.cli.main import main
from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.geometry.placement import Placement
from raykiln.splats.formats import FORMATS, read_splats, write_splats
from raykiln.splats.formats.ply import decode_ply
from raykiln.splats.formats.ply_tables import read_ply
from tests.splats.still_life import BALL_CENTRE, BALL_RADIUS, BALL_SPLATS, UP, model_of, still_life


@pytest.fixture(scope="module")
def model():
    return model_of(still_life())


def likeness(path, model):
    camera = model.scene_info.cameras[3]
    return psnr(raykiln.load(path).render(camera).to_uint8(), model.render(camera).to_uint8())


def as_written(path):
    """The splats of a PLY as another program gets them."""
    return decode_ply(read_ply(path.read_bytes())).splats


@pytest.mark.parametrize("suffix", sorted(FORMATS.keys() - {".glb", ".splat"}))
def test_an_upright_file_is_still_drawn_from_the_data_sets_cameras(model, tmp_path, suffix):
    report = raykiln.export(model, tmp_path / f"a{suffix}")
    assert (report.splats, report.bytes) == (len(model.scene.splats), report.out.stat().st_size)
    assert likeness(report.out, model) > 36


def test_a_format_with_no_room_for_a_record_can_stay_in_the_world(model, tmp_path):
    assert likeness(raykiln.export(model, tmp_path / "a.splat", frame="world").out, model) > 28


def test_a_file_stands_upright_on_its_subject_unless_the_world_is_asked_for(model, tmp_path):
    raykiln.export(model, tmp_path / "upright.ply")
    raykiln.export(model, tmp_path / "world.ply", frame="world")
    means = model.scene.splats.means
    assert torch.equal(as_written(tmp_path / "world.ply").means, means)
    heights = (means.numpy() - BALL_CENTRE) @ UP
    upright = as_written(tmp_path / "upright.ply").means
    assert np.ptp(upright[:, 1].numpy() + heights) < 0.05  # -y is up, to within half a degree
    assert upright[:BALL_SPLATS].mean(0).norm() < BALL_RADIUS / 4


def test_the_world_of_a_placed_model_is_the_data_sets(tmp_path, capsys):
    scene = still_life()
    placement = Placement((4e6, 0.0, 0.0), 0.5)
    info = dataclasses.replace(scene.scene_info, placement=placement)
    far = model_of(dataclasses.replace(scene, scene_info=info))
    raykiln.export(far, tmp_path / "a.ply", frame="world", box=(4e6, -9, -9, 5e6, 9, 9))
    kept = scene.splats.select(scene.splats.means[:, 0] >= 0)
    written = as_written(tmp_path / "a.ply")
    np.testing.assert_allclose(written.means, placement.to_world(kept.means), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(written.log_scales.exp(), kept.log_scales.exp() / 2, rtol=1e-5)
    assert "rounds its positions to 0.25" in capsys.readouterr().err


def test_the_subject_comes_without_its_ground(model, tmp_path):
    raykiln.export(model, tmp_path / "a.ply", subject=True)
    means = read_splats(tmp_path / "a.ply").splats.means.numpy()
    np.testing.assert_allclose(np.linalg.norm(means - BALL_CENTRE, axis=1), BALL_RADIUS, atol=1e-3)
    assert len(means) > 0.9 * BALL_SPLATS


def test_a_turned_box_is_measured_along_its_axes(model, tmp_path):
    axes = 0.7071, 0.7071, 0, -0.7071, 0.7071, 0, 0, 0, 1
    raykiln.export(model, tmp_path / "a.ply", box=(1, -9, -9, 9, 9, 9), box_axes=axes)
    x, y, _ = model.scene.splats.means.T
    assert len(read_splats(tmp_path / "a.ply").splats) == ((x + y) / 2**0.5 > 1).sum()


def test_haze_before_one_camera_is_removed_unless_it_is_wanted(model, tmp_path):
    camera = model.scene_info.cameras[3]
    hazy = model_of(still_life(floater=camera.position + 0.5 * camera.forward))
    report = raykiln.export(hazy, tmp_path / "clean.ply")
    assert (report.floaters, likeness(report.out, model) > 50) == (1, True)
    report = raykiln.export(hazy, tmp_path / "hazy.ply", keep_floaters=True)
    assert (report.floaters, likeness(report.out, model) < 30) == (0, True)


@pytest.mark.parametrize("suffix", [".ply", ".spz"])
def test_a_size_limit_drops_what_is_hidden_first(model, tmp_path, suffix):
    stuffed = model_of(still_life(hidden=3000))
    limit = raykiln.export(model, tmp_path / f"plain{suffix}").bytes * 11 // 10
    report = raykiln.export(stuffed, tmp_path / f"a{suffix}", max_size=limit)
    assert 0.9 * limit < report.bytes <= limit
    assert likeness(report.out, model) > 35


def test_the_command_converts_a_file_to_a_page_within_a_size(tmp_path, capsys):
    write_splats(tmp_path / "in.ply", still_life())
    command = ["export", str(tmp_path / "in.ply"), "--out", str(tmp_path / "a.html"), "--json"]
    assert main([*command, "--title", "Ball <3"]) == 0
    whole = json.loads(capsys.readouterr().out)["bytes"]
    assert "<title>Ball &lt;3</title>" in (tmp_path / "a.html").read_text()
    assert main([*command, "--max-size", str(whole - 20_000)]) == 0
    assert (tmp_path / "a.html").stat().st_size <= whole - 20_000


def test_another_tools_file_is_converted_whole(real_data, tmp_path):
    source = real_data("splats") / "biker.spz"
    report = raykiln.export(source, tmp_path / "a.splat")
    assert report.splats == len(read_splats(source).splats) == report.bytes // 32


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("a.obj", {}, r"\.compressed\.ply"),
        ("a.ply", {"title": "A"}, "--title"),
        ("a.ply", {"max_size": "1kB"}, "--max-size is too small"),
        ("a.html", {"max_size": "10kB"}, "--max-size is too small"),
        ("a.ply", {"max_size": "big"}, "--max-size"),
        ("a.ply", {"frame": "tilted"}, "--frame"),
        ("a.ply", {"box": (90, 90, 90, 91, 91, 91)}, "Nothing is inside"),
        ("a.ply", {"box": (0, 0, 0, 1, 1, 1), "box_axes": (1,) * 9}, "right angles"),
        ("a.ply", {"subjet": True}, "Did you mean subject"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(model, tmp_path, out, options, message):
    with pytest.raises(RaykilnError, match=message):
        raykiln.export(model, tmp_path / out, **options)
    assert not list(tmp_path.iterdir())


def test_a_radiance_field_is_pointed_to_its_own_commands(tiny_run, tmp_path):
    with pytest.raises(RaykilnError, match="--model splat"):
        raykiln.export(tiny_run, tmp_path / "a.ply")
