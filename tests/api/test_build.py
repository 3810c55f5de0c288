import dataclasses
import itertools
import json
import shutil
import signal
from types import SimpleNamespace

import av
import numpy as np
import pytest

import raykiln
from raykiln.api.build_advice import advice_on
from raykiln.cli.main import main
from raykiln.errors import Interrupted, RaykilnError
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox
from raykiln.methods.splat.training import SplatMethod
from raykiln.protocols import SceneInfo
from raykiln.runtime import stages
from raykiln.runtime.progress import Bar
from raykiln.settings.build import QUALITIES, Quality


@pytest.fixture(autouse=True)
def _brief_draft(monkeypatch):
    monkeypatch.setitem(QUALITIES, "draft", Quality(0.6, 64 * 64, "10MB", 32 * 32, 3))
    # Each round takes the same time, however busy the machine is.
    clock = SimpleNamespace(perf_counter=itertools.count(step=0.04).__next__)
    monkeypatch.setattr("raykiln.training.loop.time", clock)


@pytest.fixture
def unsplit(tiny_scene, tmp_path):
    """The 24 training views alone, as a capture has them."""
    folder = tmp_path / "my orrery"
    shutil.copytree(tiny_scene / "train", folder / "train")
    shutil.copy(tiny_scene / "transforms_train.json", folder / "transforms.json")
    return folder


def stop_at(monkeypatch, fraction, views_seen):
    """Press Ctrl-C in the first round past `fraction`, and note how many photos each round has."""
    begin_round = SplatMethod.begin_round

    def watched(method, this):
        views_seen.append((this.first_step, len(method.model.scene_info.cameras)))
        if this.fraction >= fraction[0]:
            fraction[0] = 2
            signal.raise_signal(signal.SIGINT)
        return begin_round(method, this)

    monkeypatch.setattr(SplatMethod, "begin_round", watched)


def test_a_build_goes_on_wherever_it_is_stopped(unsplit, tmp_path, monkeypatch, capsys):
    out = tmp_path / "out"
    stop_at(monkeypatch, fraction := [0], rounds := [])
    for stop in (0, 0.55):
        fraction[0] = stop
        with pytest.raises(Interrupted):
            raykiln.build(unsplit, out, quality="draft")
    command = ["build", str(unsplit), "--out", str(out), "--quality", "draft"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    steps, photos = np.transpose(rounds)
    assert (np.diff(steps) > 0).all()
    assert (photos[0], photos[-1], sorted(photos) == list(photos)) == (21, 24, True)
    assert (report["registered"], report["total"], report["mesh"]) == (24, 24, None)
    assert (report["psnr"] > 12, report["psnr_views"], report["psnr_is_early"]) == (True, 3, True)
    assert report["page"] == str(out / "my orrery.html")
    assert "<title>my orrery</title>" in (out / "my orrery.html").read_text()
    assert len(raykiln.load(report["splats"]).scene.splats) > 500
    with av.open(report["video"]) as video:
        assert [(frame.width, frame.height) for frame in video.decode()] == [(32, 32)] * 3

    times = {path.suffix: path.stat().st_mtime_ns for path in out.glob("my*")}
    assert main([*command, "--title", "Planets"]) == 0
    changed = {
        path.suffix for path in out.glob("my*") if path.stat().st_mtime_ns != times[path.suffix]
    }
    assert (changed, len(rounds)) == ({".html"}, len(steps))
    assert f"{report['psnr']:.1f} dB on 3 held-out photos" in capsys.readouterr().out

    document = json.loads((unsplit / "transforms.json").read_text())
    (unsplit / "transforms.json").write_text(
        json.dumps({**document, "frames": document["frames"][:5]})
    )
    again = raykiln.build(unsplit, out, quality="draft")
    assert (again.total, again.psnr, rounds[len(steps)]) == (5, None, (0, 5))
    assert "5 photos are few" in " ".join(again.advice)


def test_a_data_sets_own_test_views_are_never_trained_on(tiny_scene, tmp_path):
    report = raykiln.build(tiny_scene, tmp_path, quality="draft", subject=True)
    assert (len(raykiln.load(report.run).scene_info.cameras), report.psnr_is_early) == (24, False)
    assert report.psnr == pytest.approx(raykiln.evaluate(report.run, split="val").psnr, abs=0.01)


@pytest.mark.parametrize(
    ("source", "out", "options", "message"),
    [
        ("absent", "out", {}, "does not exist"),
        ("my orrery", "page.html", {}, "--out takes a folder"),
        ("my orrery", "out", {"quality": "superb"}, "--quality"),
        ("my orrery", "out", {"lens": "fisheye"}, "--lens"),
    ],
)
def test_mistakes_are_named_before_any_work(unsplit, tmp_path, source, out, options, message):
    with pytest.raises(RaykilnError, match=message):
        raykiln.build(tmp_path / source, tmp_path / out, **options)
    assert list(tmp_path.iterdir()) == [unsplit]


@pytest.mark.parametrize(
    ("degrees", "height", "psnr", "expected"),
    [
        (range(0, 360, 10), 3, 30, []),
        (range(0, 91, 3), 3, 30, ["cover 90°"]),
        (range(0, 301, 10), 3, 30, ["gap of 60°"]),
        (range(0, 360, 10), 0.5, 15, ["top was hardly seen", "do not agree"]),
    ],
)
def test_the_advice_names_what_was_never_seen(degrees, height, psnr, expected):
    spots = [(4 * np.cos(angle), 4 * np.sin(angle), height) for angle in np.radians(degrees)]
    bounds = Bounds.around((0, 0, 0), 1)
    scene_info = SceneInfo(
        bounds, (0, 0, 1), tuple(Camera.looking_at(at, (0, 0, 0)) for at in spots)
    )
    advice = advice_on(
        dataclasses.replace(scene_info, subject=UprightBox.from_bounds(bounds)), psnr
    )
    assert all(words in fault for words, fault in zip(expected, advice, strict=True))


def test_one_display_tells_the_time_left_of_all_the_stages(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(stages.time, "monotonic", lambda: now[0])
    with stages.Stages({"Placing": 20, "Training": 100}) as display:
        with display.stage("Placing"):
            display.update(0)
            now[0] = 9  # it runs at half the pace of its forecast
            display.update(0.225)
            assert 100 + 0.775 * 20 < display.seconds_left() < 100 + 0.775 * 40
        with display.stage("Training"), Bar("Loading images") as bar:
            display.update(0.25, is_timed=True)
            now[0] = 30
            bar.update(0.5)
    assert capsys.readouterr().err.splitlines() == [
        "2:00 left  Placing",
        "1:40 left  Training",
        "1:15 left  Training (loading images, 50%)",
    ]
