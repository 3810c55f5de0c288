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
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest.mock import patch

import limits
import torch
from measure import row
from speed import one_thread

import raykiln
from raykiln.methods.splat.training import SplatMethod
from raykiln.ops import splat
from raykiln.ops import splat_records as at
from raykiln.ops.cpu.splat import tickets
from raykiln.training.loop import Trainer

OPS = "project", "bin_splats", "fit", "update"
ROW_BYTES = 4 * at.WIDTH


def traffic(name, arguments, result):
    """The bytes that an op cannot avoid reading or writing."""
    if name == "project":
        rows, harmonics, *_ = arguments
        return rows.nbytes + harmonics.nbytes + sum(table.nbytes for table in result)
    if name == "bin_splats":
        return arguments[0].boxes.nbytes + 4 * result.splats.nbytes + 4 * result.slots.nbytes
    if name == "fit":
        return len(arguments[1].slots) * (2 * ROW_BYTES + 8) + arguments[4].pixels.nbytes
    splats, _, _, gradients, *_ = arguments
    seen = int((splat.summed(gradients)[:, at.SUM_WEIGHT] > 0).sum()) / len(splats.rows)
    return gradients.parts.nbytes + 2 * seen * sum(table.nbytes for table in splats)


def parts(data, run, seconds):
    spent = collections.Counter()
    rates = collections.defaultdict(list)
    calls = collections.Counter()

    def timed(name, function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            took = time.perf_counter() - start
            spent[name] += took
            calls[name] += 1
            if name in OPS and calls[name] % 100 == 0:
                rates[name].append(traffic(name, arguments, result) / took)
                spent["counting"] += time.perf_counter() - start - took
            return result

        return call

    def from_now(trainer, *arguments):
        spent.clear()  # seeding and compiling are over
        return run_trainer(trainer, *arguments)

    run_trainer = Trainer.run
    watched = [(splat, name) for name in OPS]
    watched += [(SplatMethod, "_densify"), (Trainer, "_run_round"), (tickets, "run_parts")]
    with ExitStack() as stack:
        stack.enter_context(patch.object(Trainer, "run", from_now))
        for owner, name in watched:
            stack.enter_context(patch.object(owner, name, timed(name, getattr(owner, name))))
        report = raykiln.train(data, run, model="splat", seconds=seconds, device="cpu")
    whole = spent["_run_round"] - spent["counting"]
    row(f"a step, with up to {report.splats:,.0f} splats", 1000 * whole / report.steps, "ms")
    for name in OPS:
        row(f"  {name}", 100 * spent[name] / whole, "%")
        row("    the memory that it must move", statistics.median(rates[name]) / 1e9, "GB/s")
    row("  pruning and splitting", 100 * spent["_densify"] / whole, "%")
    row("  all that runs on one thread", 100 * (1 - spent["run_parts"] / whole), "%", at_most=5)
    row("the machine's limit", limits.bandwidth(round(400 * report.splats)) / 1e9, "GB/s")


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
    still = at.Rates(*[0.0] * 8, 9.0, 0.9, 0.99)
    space = at.Workspace(torch.device("cpu"))
    times = []
    for _ in range(5):
        start = time.perf_counter()
        projected = splat.project(rows, tables.harmonics, 2, view, space, "cpu")
        bins = splat.bin_splats(projected, view, space, "cpu")
        fit = splat.fit(projected, bins, view, 1 / 512, target, space, "cpu")
        splat.update(tables, 2, view, fit.gradients, still, "cpu")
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
