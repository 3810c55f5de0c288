"""Start-up time, and training speed against the reference ops, one thread and a busy machine.

python benchmarks/speed.py DATA_ROOT/lego
"""

import argparse
import itertools
import operator
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from measure import raykiln, row, speed_between

from raykiln import train
from raykiln.runtime.threads import set_thread_count, thread_count
from raykiln.training.loop import Trainer

FIRST_SECONDS, MORE_SECONDS = 15, 10
SETTLED = 0.4
"""The share of a run after which its steps cost about the same."""


def start_up(data, scratch):
    for name, target in (("first", 45), ("later", 12)):
        report = raykiln(
            "train", data, "--out", scratch / name, "--steps", 1, RAYKILN_CACHE=scratch / "cache"
        )
        row(f"start to first step, {name} time", report["startup_seconds"], "s", at_most=target)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raykiln", "--help"], capture_output=True, check=True)
    row("raykiln --help", time.perf_counter() - start, "s", at_most=0.5)


def against_the_reference(data, scratch):
    """Each back end extends its own copy of one short run."""
    base = raykiln("train", data, "--out", scratch / "base", "--seconds", FIRST_SECONDS)

    def speed(backend):
        run = shutil.copytree(scratch / "base", scratch / backend)
        flags = "--seconds", FIRST_SECONDS + MORE_SECONDS, "--backend", backend, "--device", "cpu"
        result = speed_between(base, raykiln("train", data, "--out", run, *flags))
        row(f"samples a second, --backend {backend}", result / 1e6, "M")
        return result

    row("  one against the other", speed("auto") / speed("reference"), "times", 10)


@contextmanager
def one_thread():
    count = thread_count()
    set_thread_count(1)
    yield
    set_thread_count(count)


@contextmanager
def busy_process():
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as hog:
        hog.stdout.readline()
        yield
        hog.kill()


def with_fewer_cores(data, scratch):
    """The rounds of one default run take the conditions in turn, which cancels any drift."""
    speeds = {nullcontext: [], one_thread: [], busy_process: []}
    turns, run_round = itertools.cycle(speeds), Trainer._run_round

    def timed(trainer, steps):
        progress = trainer.progress
        if progress.fraction < SETTLED:
            return run_round(trainer, steps)
        condition, samples, seconds = next(turns), progress.samples, progress.seconds
        with condition():
            run_round(trainer, steps)
        return speeds[condition].append((progress.samples - samples) / (progress.seconds - seconds))

    with patch.object(Trainer, "_run_round", timed):
        train(data, scratch / "turns", device="cpu")
    full, single, crowded = speeds.values()
    gains = statistics.quantiles(map(operator.truediv, full, single))
    row(f"samples a second, {thread_count()} threads", statistics.median(full) / 1e6, "M")
    row("  against one thread", gains[1], "times", 1.8)
    print(f"  the middle half of {len(single)} turns: {gains[0]:.2f} to {gains[2]:.2f}")
    share = statistics.median(map(operator.truediv, crowded, full))
    row("  beside a busy process", 100 * share, "%", 40)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (start_up, against_the_reference, with_fewer_cores):
            measure(data, Path(scratch))
