"""Where a splat step's time goes on a CPU, how it uses the cores, and how it grows with the job.

python benchmarks/splat_step.py DATA_ROOT/lego [--seconds 20] [--only parts cores growth]
"""

import argparse
import collections
import itertools
import operator
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import limits
import numpy as np
import torch
from measure import row
from speed import one_thread

import raykiln
from raykiln.methods.splat.training import SplatMethod
from raykiln.ops import splat
from raykiln.ops import splat_records as at
from raykiln.ops.cpu.splat import steps as cpu_steps
from raykiln.splats.renderer import STOP
from raykiln.training.loop import Trainer

ROW_BYTES = 4 * at.WIDTH


def timed_ops(tables, degree, step, space):
    """Takes a step as four ops. Gives each one's seconds, and the bytes that it must move."""
    rows, harmonics, *_ = tables
    view = step.view.strided(*step.lattice)
    stride, column, first_row = step.lattice
    pixels = step.target.pixels[first_row::stride, column::stride].contiguous()
    clock = [time.perf_counter()]
    projected = splat.project(rows, harmonics, degree, view, space, "cpu")
    clock.append(time.perf_counter())
    bins = splat.bin_splats(projected, view, space, "cpu")
    clock.append(time.perf_counter())
    fit = splat.fit(projected, bins, view, STOP, step.target._replace(pixels=pixels), space, "cpu")
    clock.append(time.perf_counter())
    splat.update(tables, degree, view, fit.gradients, step.rates, "cpu")
    clock.append(time.perf_counter())
    seen = int((splat.summed(fit.gradients)[:, at.SUM_WEIGHT] > 0).sum()) / len(rows)
    traffic = (
        rows.nbytes + harmonics.nbytes + sum(table.nbytes for table in projected),
        projected.boxes.nbytes + 4 * bins.splats.nbytes + 4 * bins.slots.nbytes,
        len(bins.slots) * (2 * ROW_BYTES + 8) + pixels.nbytes,
        fit.gradients.parts.nbytes + 2 * seen * sum(table.nbytes for table in tables),
    )
    return np.diff(clock), traffic


def parts(data, run, seconds):
    """A run's steps are one kernel. To time its parts, one round is taken again as separate ops."""
    spent = collections.Counter()
    kept = []

    def timed(name, function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spent[name] += time.perf_counter() - start
            return result

        return call

    def round_of(trainer, steps):
        if not trainer.progress.step:
            spent.clear()  # seeding and compiling are over
        is_typical = trainer.progress.fraction < 0.8 and steps == trainer.method.steps_per_round
        with patch.object(splat, "take_cpu_steps", keeping) if is_typical else nullcontext():
            timed("whole", run_round)(trainer, steps)

    def keeping(tables, degree, steps, *rest):
        kept[:] = tables, degree, steps
        return take_steps(tables, degree, steps, *rest)

    run_round = Trainer._run_round
    take_steps = splat.take_cpu_steps
    with (
        patch.object(Trainer, "_run_round", round_of),
        patch.object(SplatMethod, "_densify", timed("densify", SplatMethod._densify)),
        patch.object(cpu_steps, "run_parts", timed("parallel", cpu_steps.run_parts)),
    ):
        report = raykiln.train(data, run, model="splat", seconds=seconds, device="cpu")
    whole = spent["whole"]
    row(f"a step, with up to {report.splats:,.0f} splats", 1000 * whole / report.steps, "ms")
    row("  all that runs outside the kernel", 100 * (1 - spent["parallel"] / whole), "%", at_most=5)
    row("    pruning and splitting", 100 * spent["densify"] / whole, "%")

    tables, degree, steps = kept
    space = at.Workspace(torch.device("cpu"))
    with one_thread():
        times, traffic = np.median([timed_ops(tables, degree, s, space) for s in 2 * steps], 0)
        for name, took, moved in zip(
            ("project", "bin", "fit", "update"), times, traffic, strict=True
        ):
            row(f"  {name}, on one thread", 100 * took / times.sum(), "%")
            row("    the memory that it must move", moved / took / 1e9, "GB/s")
        row("one thread's limit", limits.bandwidth(round(400 * report.splats)) / 1e9, "GB/s")


def cores(data, run, seconds):
    """The rounds of one run take turns with one thread and with all, which cancels any drift."""
    times = {one_thread: [], nullcontext: []}
    turns = itertools.cycle(times)
    run_round = Trainer._run_round

    def timed(trainer, steps):
        if not isinstance(trainer.method, SplatMethod) or trainer.progress.fraction < 0.3:
            return run_round(trainer, steps)
        condition = next(turns)
        before = trainer.progress.seconds
        with condition():
            run_round(trainer, steps)
        return times[condition].append((trainer.progress.seconds - before) / steps)

    with patch.object(Trainer, "_run_round", timed):
        raykiln.train(data, run, model="splat", seconds=seconds, device="cpu")
    gain = statistics.median(map(operator.truediv, *times.values()))
    row("all the threads against one", gain, "times", at_least=1.7)


def step_cost(count, size):
    """Seconds and bytes of work space for a step, with splats that cover a sphere equally deep."""
    torch.manual_seed(0)
    rows = torch.randn(count, at.WIDTH)
    means = torch.nn.functional.normalize(rows[:, :3])
    rows[:, :3] = means[((means * 16).floor() @ torch.tensor([1024.0, 32, 1])).argsort()]
    rows[:, 3:6] = torch.tensor(3 / count**0.5).log()
    rows[:, 6:10] = torch.nn.functional.normalize(rows[:, 6:10])
    rows[:, at.LEAST_LOG_SCALE] = -20
    tables = at.Trainable(
        rows, torch.zeros(count, 32), torch.zeros(2, count, at.WIDTH), torch.zeros(count, 4)
    )
    view = at.view_of(raykiln.Camera.looking_at((4, 0, 0), (0, 0, 0), size=size), 0.01, True)
    pixels = torch.full(size[::-1], -1, dtype=torch.int32)
    target = at.Target(pixels, 0, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0), 0.05)
    step = at.Step(view, target, at.Lattice(1, 0, 0), at.Rates(*[0.0] * 8, 9.0, 0.9, 0.99))
    space = at.Workspace(torch.device("cpu"))
    times = []
    for _ in range(5):
        start = time.perf_counter()
        splat.take_cpu_steps(tables, 2, [step], STOP, space)
        times.append(time.perf_counter() - start)
    return min(times), sum(buffer.nbytes for buffer in space._buffers.values())


def growth(*_):
    seconds, memory = step_cost(100_000, (960, 540))
    row("100,000 splats at 960×540", 1000 * seconds, "ms")
    for name, count, size, factor in (
        ("a million splats", 1_000_000, (960, 540), 10),
        ("3840×2160", 100_000, (3840, 2160), 16),
    ):
        more_seconds, more_memory = step_cost(count, size)
        row(f"  {name}, time", more_seconds / seconds, "times", at_most=factor)
        row(f"  {name}, work space", more_memory / memory, "times", at_most=factor)


if __name__ == "__main__":
    measures = {"parts": parts, "cores": cores, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--only", choices=measures, nargs="+", default=list(measures))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            measures[name](options.data, Path(scratch) / name, options.seconds)
