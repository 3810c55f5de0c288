import json
import subprocess
import sys

import pytest

import raykiln
from raykiln.cli.main import COMMANDS, main
from raykiln.settings.values import parse_size


def test_help_loads_no_framework():
    script = """
import contextlib, sys
from raykiln.cli.main import COMMANDS, main
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert not {"torch", "numba"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [name for name in COMMANDS if f"raykiln {name}" not in result.stdout] == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("frobnicate", "no command 'frobnicate'"),
        ("train nowhere --out run", "nowhere does not exist"),
        ("train . --out run --seconds 1 --steps 1", "not both"),
        ("train . --out run --seconds nan", "--seconds must be"),
        ("train . --out run --memory lots", "--memory takes a size"),
        ("train . --out run --device quantum", "--device quantum cannot be used"),
        ("eval .", "is not a run"),
    ],
)
def test_a_mistake_is_one_message(arguments, complaint, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert complaint in output.err


def test_sizes_are_read_as_people_type_them():
    sizes = [parse_size(text, "memory") for text in ("2GB", "1.5 mb", "2g", "1GiB", "300", 7)]
    assert sizes == [2 * 10**9, 1_500_000, 2 * 10**9, 2**30, 300, 7]


def test_every_export_exists():
    assert [name for name in raykiln.__all__ if not hasattr(raykiln, name)] == []


def test_the_demo_ends_with_an_octree(tmp_path, capsys):
    arguments = ["--out", str(tmp_path), "--size", "24", "--seconds", "1", "--no-view", "--json"]
    (tmp_path / "orrery.npz").write_text("mine")
    assert main(["demo", *arguments]) == 0
    assert (tmp_path / "earlier-1/orrery.npz").read_text() == "mine"
    report = json.loads(capsys.readouterr().out)
    assert report["octree"].endswith(".npz")
    assert report["octree_psnr"] > report["psnr"] - 3
    assert list((tmp_path / "run" / "eval" / "test").glob("*_prediction.png"))
