import json

import pytest
import torch

from raykiln.cli.main import main
from raykiln.diagnosis import host
from raykiln.diagnosis.trials import TRIALS, try_out
from raykiln.ops.cpu import hashgrid
from raykiln.runtime.devices import Compute, choose_compute
from raykiln.runtime.preflight import Failure

CPU = Compute(torch.device("cpu"), "cpu")


def test_it_reports_this_machine(capsys):
    assert main(["doctor", "--json"]) == 0
    report, compute = json.loads(capsys.readouterr().out), choose_compute()
    assert (report["device"], report["backend"]) == (str(compute.device), compute.backend)
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert statuses.keys() >= {"versions", "threads", "memory", "kernel cache", "extras"}
    assert statuses["CPU kernels"] == "ok"


def test_problems_come_with_what_mends_them(monkeypatch, tmp_path, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAYKILN_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(host, "run_trials", lambda *_: Failure("hash grid", "illegal instruction"))
    monkeypatch.setattr(host, "installed_version", lambda name: None if name == "av" else "1")
    main(["doctor"])
    shown = capsys.readouterr().out
    for text in (
        "Set RAYKILN_CACHE",
        "illegal instruction",
        "--backend reference",
        "[capture,video]",
    ):
        assert text in shown


@pytest.mark.parametrize("name", TRIALS)
def test_the_cpu_kernels_pass_each_trial(name):
    assert try_out(name, CPU) is None


@pytest.mark.parametrize("factor", [0.9, float("nan")])
def test_a_wrong_kernel_fails_its_trial(monkeypatch, factor):
    right = hashgrid.backward
    monkeypatch.setattr(hashgrid, "backward", lambda *arguments: right(*arguments) * factor)
    with pytest.raises(ArithmeticError, match="wrong by"):
        try_out("hash grid", CPU)
