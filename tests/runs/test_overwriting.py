"""No command destroys a file that it did not write."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import raykiln
from raykiln.compat.plan import Call
from raykiln.demo_scene import write_demo_scene
from raykiln.errors import RaykilnError
from raykiln.runs.files import replacing, write_bytes
from tests.datasets import write_transforms

TREE = Path(__file__).parents[1] / "stored/format-1/plain.npz"
SMALL = {"size": (16, 16), "frames": 1}


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_only_what_raykiln_wrote_is_replaced(tmp_path, capsys):
    path = tmp_path / "a.txt"
    path.write_text("mine")
    write_bytes(path, b"first")
    write_bytes(path, b"second")
    path.write_text("second, edited")
    write_bytes(path, b"third")
    assert texts(tmp_path) == {
        "a.txt": "third",
        "earlier-1/a.txt": "mine",
        "earlier-2/a.txt": "second, edited",
    }
    assert "earlier-1" in capsys.readouterr().err


def test_nothing_moves_until_the_new_file_is_ready(tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert texts(tmp_path) == {"a.txt": "mine"}


def test_without_a_cache_everything_is_kept(tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    monkeypatch.setenv("RAYKILN_CACHE", str(tmp_path / "cache"))
    write_bytes(tmp_path / "out/a.txt", b"first")
    write_bytes(tmp_path / "out/a.txt", b"second")
    assert texts(tmp_path / "out") == {"a.txt": "second", "earlier-1/a.txt": "first"}


COMMANDS = {
    "0000.png": lambda out, data: raykiln.render(TREE, out, **SMALL),
    "depth/0000.npy": lambda out, data: raykiln.render(TREE, out, depth=True, **SMALL),
    "walk.mp4": lambda out, data: raykiln.render(TREE, out / "walk.mp4", **SMALL),
    "scores.json": lambda out, data: raykiln.evaluate(TREE, data, out),
    "000_truth.png": lambda out, data: raykiln.evaluate(TREE, data, out),
    "photo.jpg": lambda out, data: raykiln.inspect(data, out / "photo.jpg"),
    "train/r_0.png": lambda out, data: write_demo_scene(out, 8, 1, 1, 1),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_a_file_of_its_outputs_name(tmp_path, name):
    if name.endswith(".mp4"):
        pytest.importorskip("av")
    data = write_transforms(tmp_path / "data")
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    for _ in range(2):
        COMMANDS[name](tmp_path / "out", data)
    assert [texts(folder) for folder in tmp_path.rglob("earlier-*")] == [{path.name: "mine"}]
    assert path.read_bytes() != b"mine"


def test_a_second_export_keeps_an_edited_page(tmp_path):
    raykiln.view(TREE, export=tmp_path)
    (tmp_path / "index.html").write_text("mine")
    raykiln.view(TREE, export=tmp_path)
    assert [texts(folder) for folder in tmp_path.rglob("earlier-*")] == [{"index.html": "mine"}]


def test_another_tools_pictures_are_kept(tmp_path, monkeypatch):
    def evaluate(source, out):
        write_bytes(out / "000_prediction.png", b"new")
        return SimpleNamespace(out=out)

    monkeypatch.setattr(raykiln, "evaluate", evaluate)
    (tmp_path / "000.png").write_text("theirs")
    call = Call("eval", TREE, tmp_path, picture_names=lambda view: {"prediction": "000.png"})
    call.run()
    call.run()
    assert texts(tmp_path) == {"000.png": "new", "earlier-1/000.png": "theirs"}


def test_inspect_never_draws_over_a_photo_of_the_data_set(tmp_path):
    photo = write_transforms(tmp_path) / "images/p0.png"
    before = photo.read_bytes()
    with pytest.raises(RaykilnError, match="a picture of the data set"):
        raykiln.inspect(tmp_path, photo)
    assert photo.read_bytes() == before
