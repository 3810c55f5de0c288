import dataclasses
import json
import signal
import subprocess
import sys
from urllib.request import Request, urlopen

import numpy as np
import pytest

from raykiln.api.load import load
from raykiln.api.view import view
from raykiln.errors import RaykilnError
from raykiln.octree.npz import read_octree, write_octree
from raykiln.splats.formats import write_splats
from tests.trees import make_tree
from tests.viewer.pages import camera, decibels, decode
from tests.viewer.splat_scenes import visible_scene


def test_an_export_does_not_tell_where_the_photos_are(tmp_path):
    tree = make_tree("SH1")
    scene_info = dataclasses.replace(tree.scene_info, data="/data/private-photos")
    write_octree(tmp_path / "vase.npz", dataclasses.replace(tree, scene_info=scene_info))
    site = view(str(tmp_path / "vase.npz"), export=str(tmp_path / "site")).export
    assert json.loads((site / "scene.json").read_text())["name"] == "vase.npz"
    assert not any(b"private-photos" in file.read_bytes() for file in site.rglob("*.*"))
    assert read_octree(site / "scene.npz").coefficients.equal(tree.coefficients)


def test_mistakes_are_named(tmp_path):
    (tmp_path / "cut.npz").write_bytes(b"PK")
    for message, model, options in [
        ("not an .npz", "cut.npz", {}),
        ("absent", "absent", {}),
        ("is not a run", ".", {}),
        ("raykiln bake", ".", {"export": tmp_path / "site"}),
        ("--port must be", "cut.npz", {"port": 70000}),
    ]:
        with pytest.raises(RaykilnError, match=message):
            view(tmp_path / model, **options)


def test_a_tree_is_served_until_interrupted_unless_the_full_check_fails(tmp_path):
    write_octree(path := tmp_path / "tree.npz", make_tree("SH1"))

    def fetch_and_interrupt(report):
        assert urlopen(report.url + "scene.npz").read() == path.read_bytes()
        raise KeyboardInterrupt

    assert view(path, port=0, browser=False, on_ready=fetch_and_interrupt).url
    arrays = dict(np.load(path))
    np.savez(path, **{**arrays, "child": -arrays["child"]})
    with pytest.raises(RaykilnError, match="backwards"):
        view(path, port=0, browser=False)


def test_a_splat_file_is_served_as_it_is_with_its_path_for_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_splats(path := tmp_path / "out" / "vase.spz", visible_scene(40))

    def fetch_and_interrupt(report):
        scene = json.load(urlopen(report.url + "scene.json"))
        assert (scene["name"], scene["path"]) == ("vase.spz", "out/vase.spz")
        assert urlopen(report.url + scene["splats"]).read() == path.read_bytes()
        raise KeyboardInterrupt

    assert view(path, port=0, browser=False, on_ready=fetch_and_interrupt).url
    site = view(path, export=tmp_path / "site").export
    assert "path" not in json.loads((site / "scene.json").read_text())


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
def test_the_command_serves_a_run_until_interrupted(tiny_run):
    arguments = "view", tiny_run, "--port", "0", "--no-browser", "--json"
    command = [sys.executable, "-m", "raykiln", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url, seen = json.loads(process.stdout.readline())["url"], camera((40, 30))
            frame = {
                "eye": seen.position.tolist(),
                "axes": seen.world_from_camera[:3, :3].T.tolist(),
                "size": [40, 30],
                "focal": seen.fx,
                "centre": [20, 15],
                "background": [1, 1, 1],
            }
            as_json = {"Content-Type": "application/json"}
            png = urlopen(Request(url + "frame", json.dumps(frame).encode(), as_json)).read()
            status = json.load(urlopen(url + "status.json"))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert decibels(decode(png), load(tiny_run).render(seen).to_uint8()) > 50
    assert status["curve"]
    assert not status["training"]
