"""Two real processes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import raykiln
from raykiln.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")

RANK = Path(__file__).with_name("rank.py")
SMALL = {"batch_samples": 8192, "log2_entries": 14, "device": "cpu"}
FLAGS = ["--batch-samples", "8192", "--log2-entries", "14", "--device", "cpu"]


def loopback(notes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    return {**os.environ, **address, "NOTES": str(notes), "OMP_NUM_THREADS": "1"}


def notes_in(folder):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def step_of(run):
    return RunFolder(run).read("field").record["progress"]["step"]


@contextmanager
def two_ranks(scene, run, *flags, **more):
    """The second is given a folder that does not exist, as on another machine."""
    environment = loopback(run.parent) | {"WORLD_SIZE": "2"} | more
    ranks = [
        subprocess.Popen(
            [sys.executable, RANK, scene, "--out", out, *FLAGS, *flags],
            env=environment | {"RANK": str(rank)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, out in enumerate((run, run.with_name("elsewhere")))
    ]
    try:
        yield ranks
    finally:
        for process in ranks:
            process.kill()
            process.communicate()
    assert not run.with_name("elsewhere").exists()


def wait_for_a_save(run, ranks, after=0):
    while not RunFolder(run).checkpoint.exists() or step_of(run) <= after:
        assert ranks[0].poll() is None, ranks[0].stderr.read()
        time.sleep(0.2)


def test_torchrun_keeps_replicas_equal_and_matches_one_process(tiny_scene, tmp_path):
    environment = loopback(tmp_path)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", environment["MASTER_PORT"]]
    command = [*torchrun, RANK, tiny_scene, "--out", tmp_path / "two", "--steps", "400", *FLAGS]
    subprocess.run(command, env=environment, check=True)
    first, second = notes_in(tmp_path)
    assert (first.pop("frames"), second.pop("frames")) == (list(range(12)), list(range(12, 24)))
    assert first == second
    assert (first["step"], first["realigned"]) == (400, 0)

    alone = raykiln.train(tiny_scene, tmp_path / "one", steps=400, **SMALL)
    samples = alone.samples_per_second * alone.train_seconds
    assert first["samples"] == pytest.approx(samples, rel=0.05)
    assert first["psnr"] == pytest.approx(alone.train_psnr, abs=1.5)
    one, two = (raykiln.evaluate(tmp_path / name, device="cpu").psnr for name in ("one", "two"))
    assert two > one - 0.5
    errors = RunFolder(tmp_path / "two").read("field").tensors["tile_errors"]
    torch.testing.assert_close(*(half.mean() for half in errors.chunk(2)), rtol=0.5, atol=0)


def test_a_run_outlives_a_killed_rank_and_resumes_with_any_number(tiny_scene, tmp_path):
    run, endless = tmp_path / "run", ("--seconds", "1000", "--save-every", "0")
    raykiln.train(tiny_scene, run, steps=5, **SMALL)
    with two_ranks(tiny_scene, run, *endless) as ranks:
        wait_for_a_save(run, ranks, after=5)
        ranks[1].kill()
        message = ranks[0].communicate(timeout=100)[1]
    assert ranks[0].returncode == 2
    assert "at step 5" in message
    assert "lost contact" in message
    assert "Traceback" not in message

    alone = raykiln.train(tiny_scene, run, steps=step_of(run) + 3, **SMALL)
    total = alone.train_seconds + 0.5
    with two_ranks(tiny_scene, run, "--seconds", str(total), DRIFT="1") as ranks:
        assert [process.wait(timeout=200) for process in ranks] == [0, 0]
    first, second = notes_in(tmp_path)
    assert first["step"] == second["step"] == step_of(run) > alone.steps
    assert first["seconds"] == second["seconds"] >= total
    assert (first["digest"], first["realigned"]) == (second["digest"], 1)


def test_a_signal_to_one_rank_stops_and_saves_them_all(tiny_scene, tmp_path):
    run, flags = tmp_path / "run", ("--seconds", "1000", "--save-every", "0")
    with two_ranks(tiny_scene, run, *flags, "--backend", "reference") as ranks:
        wait_for_a_save(run, ranks)
        ranks[1].terminate()
        assert [process.wait(timeout=200) for process in ranks] == [128 + signal.SIGTERM] * 2
    first, second = notes_in(tmp_path)
    assert first["step"] == second["step"] == step_of(run)
    assert (first["digest"], first["realigned"]) == (second["digest"], 0)
