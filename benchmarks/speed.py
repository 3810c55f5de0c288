"""Start-up time, and training speed against the reference ops, one thread and a busy machine.

python benchmarks/speed.py DATA_ROOT/lego [--only start reference cores]
"""

import argparse
import itertools
import operator
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from measure import raykiln, row

from raykiln import evaluate, train
from raykiln.runtime.threads import set_thread_count, thread_count
from raykiln.training.loop import Trainer

STEP_FACTORS = (1, 1.25, 1.5, 2, 3, 4)
SETTLED = 0.4
"""The fraction of a run after which its steps cost about the same."""


def start_up(data, scratch):
    for name, target in (("first", 45), ("later", 12)):
        report = raykiln(
            "train", data, "--out", scratch / name, "--steps", 1, RAYKILN_CACHE=scratch / "cache"
        )
        row(f"start to first step, {name} time", report["startup_seconds"], "s", at_most=target)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raykiln", "--help"], capture_output=True, check=True)
    row("raykiln --help", time.perf_counter() - start, "s", at_most=0.5)


def time_to_equal_psnr(data, scratch, steps):
    """The tuned kernels backpropagate only some samples, so they may need more steps."""

    def trained(backend, steps):
        run = scratch / f"{backend}-{steps}"
        report = train(data, run, steps=steps, backend=backend, device="cpu", downscale=2)
        psnr = evaluate(run, split="val", device="cpu").psnr
        row(f"--backend {backend}, {steps} steps, to {psnr:.2f} dB", report.train_seconds, "s")
        return report.train_seconds, psnr

    reference_seconds, reference_psnr = trained("reference", steps)
    for factor in STEP_FACTORS:
        seconds, psnr = trained("auto", round(factor * steps))
        if psnr >= reference_psnr:
            row(
                "time to equal PSNR, reference over tuned", reference_seconds / seconds, "times", 10
            )
            return
    print(f"MISSED: the tuned kernels are still behind with {STEP_FACTORS[-1]} times the steps.")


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
    turns = itertools.cycle(speeds)
    run_round = Trainer._run_round

    def timed(trainer, steps):
        progress = trainer.progress
        if progress.fraction < SETTLED:
            return run_round(trainer, steps)
        condition = next(turns)
        samples = progress.samples
        seconds = progress.seconds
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
    fraction = statistics.median(map(operator.truediv, crowded, full))
    row("  beside a busy process", 100 * fraction, "%", 40)


def main():
    parts = "start", "reference", "cores"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with validation views")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--steps", type=int, default=100, help="of the reference back end")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "start" in options.only:
            start_up(options.data, Path(scratch))
        if "reference" in options.only:
            time_to_equal_psnr(options.data, Path(scratch), options.steps)
        if "cores" in options.only:
            with_fewer_cores(options.data, Path(scratch))


if __name__ == "__main__":
    main()
