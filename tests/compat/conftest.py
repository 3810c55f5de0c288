import json
import shlex
import shutil
from pathlib import Path

import pytest

from raykiln.cli.main import main


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which holds the sample configs."""
    shutil.copytree(Path(__file__).with_name("configs"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report_of(capsys):
    def run(command):
        status, output = main([*shlex.split(command), "--json"]), capsys.readouterr()
        assert status == 0, output.err
        report = json.loads(output.out)
        assert [name for name in report["no_effect"] if name not in output.err] == []
        return report

    return run


@pytest.fixture
def complaint_of(capsys):
    def run(command):
        status, output = main([*shlex.split(command), "--dry-run"]), capsys.readouterr()
        assert (status, output.out, output.err.count("\n")) == (2, "", 1)
        return output.err

    return run
