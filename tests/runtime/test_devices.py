"""Choosing a device on machines that are made up, with every fault that they could have."""

import dataclasses
import os
import sys
from types import SimpleNamespace

import pytest
import torch

from raykiln import RaykilnError
from raykiln.runtime import devices, gpu_facts, preflight
from raykiln.runtime.devices import Compute, choose_compute, choose_device
from raykiln.runtime.preflight import Failure

HEALTHY = gpu_facts.GpuFacts(
    card="RTX 4090",
    driver="580.65.06",
    torch_version="2.11.0+cu130",
    torch_cuda="13.0",
    architectures=("sm_75", "sm_80", "sm_86", "sm_90"),
    visible=1,
    hidden=False,
    capability=(8, 9),
    triton="3.6.0",
    compiler=True,
    headers=True,
    system="Linux",
    wsl=False,
)
UNSEEN = {"visible": 0, "capability": None, "architectures": ()}
CRASH = "the process crashed"
NO_GPU = {
    "ubuntu-drivers install": {**UNSEEN, "driver": None},
    "driver in Windows": {**UNSEEN, "driver": None, "wsl": True},
    "built for CPUs only": {**UNSEEN, "torch_cuda": None},
    "535.104.05 is too old": {**UNSEEN, "driver": "535.104.05"},
    "unset CUDA_VISIBLE_DEVICES": {**UNSEEN, "hidden": True},
    "CUDA does not start": UNSEEN,
    "a build with sm_120": {"capability": (12, 0)},
    "a build with sm_61": {"capability": (6, 1)},
    "0.30 GB free": {"free": 3 * 10**8},
    "PyTorch fails": {"failure": Failure("PyTorch", CRASH)},
}
NO_TRITON = {
    "apt install gcc": {"compiler": False},
    "Python.h": {"headers": False},
    "found 3.2.0": {"triton": "3.2.0"},
    "wsl --install": {"triton": None, "system": "Windows"},
    "from Ampere": {"capability": (7, 5)},
    f"in march: {CRASH}": {"failure": Failure("march", CRASH)},
}
CARD = torch.device("cuda", 0)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets the machine up, as a new process would find it. Gives the trials that are then run."""
    monkeypatch.setenv("RAYKILN_CACHE", str(tmp_path))

    def make(free=20 * 10**9, failure=None, **changes):
        trials = []
        facts = dataclasses.replace(HEALTHY, **changes)
        monkeypatch.setattr(preflight, "gather_facts", lambda index: facts)
        monkeypatch.setattr(preflight, "free_bytes", lambda index: free)
        monkeypatch.setattr(preflight, "run_trials", lambda *job: trials.append(job) or failure)
        devices._on_card.cache_clear()
        return trials

    yield make
    devices._on_card.cache_clear()


@pytest.mark.parametrize("reason", NO_GPU)
def test_auto_steps_down_to_the_cpu_but_a_named_card_is_refused(machine, capsys, reason):
    machine(**NO_GPU[reason])
    assert choose_compute() == Compute(torch.device("cpu"), "cpu")
    assert reason in capsys.readouterr().err
    with pytest.raises(RaykilnError, match=f"--device cuda cannot be used.*{reason}"):
        choose_compute("cuda")


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize("reason", NO_TRITON)
def test_without_triton_the_card_runs_pytorchs_ops(machine, capsys, reason, device):
    machine(**NO_TRITON[reason])
    assert choose_compute(device) == Compute(CARD, "reference")
    assert reason in capsys.readouterr().err


def test_a_card_that_cannot_replay_graphs_keeps_its_kernels(machine, monkeypatch):
    monkeypatch.setattr(preflight, "cards_without_graphs", set())
    machine(failure=Failure(preflight.GRAPH_TRIAL, CRASH))
    assert choose_compute() == Compute(CARD, "cuda")
    assert preflight.cards_without_graphs == {0}


def test_a_card_in_exclusive_mode_is_not_opened_before_the_child_has_it(machine, monkeypatch):
    events = machine()
    monkeypatch.setattr(preflight, "free_bytes", lambda index: events.append("opened"))
    assert choose_compute() == Compute(CARD, "cuda")
    assert events == [("cuda:0", "cuda", ()), "opened"]


def test_triton_is_found_whatever_its_package_is_called(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__="3.8.0+git"))
    assert gpu_facts._triton_version() == "3.8.0+git"
    monkeypatch.setitem(sys.modules, "triton", None)
    assert gpu_facts._triton_version() is None


def test_a_machine_with_no_card_is_not_nagged(machine, capsys):
    machine(**UNSEEN, card=None, driver=None)
    assert choose_compute().backend == "cpu"
    assert not capsys.readouterr().err


def test_ptx_serves_a_card_that_is_newer_than_pytorch(machine):
    machine(capability=(12, 0), architectures=("sm_90a", "compute_90"))
    assert choose_compute() == Compute(CARD, "cuda")


def test_each_rank_takes_its_own_card(machine):
    trials = machine(visible=2)
    assert choose_compute("cuda", card=1).device == torch.device("cuda", 1)
    assert trials == [("cuda:1", "cuda", ())]
    with pytest.raises(RaykilnError, match="no card 2"):
        choose_compute("cuda:2")


def test_work_that_needs_no_kernels_does_not_try_them(machine, capsys):
    trials = machine(compiler=False)
    assert choose_device() == CARD
    assert trials == [("cuda:0", "reference", ["PyTorch"])]
    assert "Warning" not in capsys.readouterr().err


def test_a_pass_is_remembered_until_the_machine_changes_and_a_failure_never(machine):
    broken = {"failure": Failure("march", CRASH)}
    days = [(broken, 1), (broken, 1), ({}, 1), ({}, 0), ({"driver": "590.1"}, 1), ({}, 0)]
    for changes, expected in days:
        trials = machine(**changes)
        choose_compute()
        assert len(trials) == expected


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "", "meta"])
def test_a_device_that_is_none_is_named(name):
    with pytest.raises(RaykilnError, match=f"--device {name} cannot be used"):
        choose_compute(name)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("os.abort()", CRASH),
        ("time.sleep(60)", "did not end"),
        ("sys.exit('no library')", "no library"),
        ("print('failed: illegal memory access\\nat length'); sys.exit(1)", "memory access"),
    ],
)
def test_a_child_that_dies_or_hangs_is_blamed_on_its_trial(monkeypatch, tmp_path, code, reason):
    start = "import os, sys, time; print('trial: PyTorch\\ntrial: march', flush=True); "
    monkeypatch.chdir(tmp_path)  # for a core file
    monkeypatch.setattr(preflight, "_CHILD", ("-c", start + code))
    monkeypatch.setattr(preflight, "_PATIENCE_SECONDS", 3 if "sleep" in code else 60)
    failure = preflight.run_trials("cpu", "cpu")
    assert failure.trial == "march"
    assert reason in failure.reason


@pytest.mark.skipif(os.name != "posix" or torch.cuda.is_available(), reason="needs sh, and no GPU")
def test_the_driver_is_asked_through_nvidia_smi(monkeypatch, tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'NVIDIA A10G, 550.54.15'\necho 'NVIDIA T4, 550.54.15'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    facts = gpu_facts.gather_facts()
    assert (facts.card, facts.driver, facts.compiler) == ("NVIDIA A10G", "550.54.15", False)
