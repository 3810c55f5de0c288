"""Training from bare photos, and with the live view."""

import http.client
import json
import shutil
import socket
from urllib.parse import urlsplit

import raykiln
from raykiln.api.poses import PosesReport
from raykiln.methods.ngp.model import GridModel

SMALL = {"batch_samples": 1024, "log2_entries": 10, "device": "cpu"}


def test_bare_photos_are_posed_inside_the_run(tiny_scene, tmp_path, monkeypatch):
    def find_poses(source, out, **options):
        shutil.copytree(tiny_scene, out)
        return PosesReport(out, 24, 24, (), 0.0)

    monkeypatch.setattr("raykiln.api.poses.poses", find_poses)
    photos, run = shutil.copytree(tiny_scene / "train", tmp_path / "photos"), tmp_path / "run"
    raykiln.train(photos, run, steps=2, **SMALL)
    assert raykiln.load(run, device="cpu").scene_info.data == str((run / "poses").resolve())
    renamed = run.rename(tmp_path / "renamed")
    shutil.copytree(tiny_scene / "train", run / "poses")  # another run takes the old name
    assert raykiln.evaluate(renamed).data == renamed / "poses"
    assert raykiln.train(renamed, steps=3).steps == 3


def test_the_live_view_follows_the_training(tiny_scene, tmp_path, monkeypatch):
    urls = []
    statuses = []
    apply = GridModel.apply_gradients

    def look(model, gradients, step, fraction):
        apply(model, gradients, step, fraction)
        if step == 6:
            server = http.client.HTTPConnection(urlsplit(urls[0][0]).netloc)
            server.request("GET", "/status.json")
            statuses.append(json.load(server.getresponse()))
            server.close()

    monkeypatch.setattr("raykiln.viewer.live.announce", lambda *call: urls.append(call))
    monkeypatch.setattr(GridModel, "apply_gradients", look)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    raykiln.train(tiny_scene, tmp_path, steps=8, view=True, port=port, browser=False, **SMALL)
    assert urls == [(f"http://127.0.0.1:{port}/", False)]
    assert [(status["training"], status["step"]) for status in statuses] == [(True, 4)]
