"""Where a training step's time goes on a CPU, with each kernel beside the machine's limit.

python benchmarks/step.py DATA_ROOT/lego [--seconds 120] [--keep RUN]

The phases are timed over the second half of a run. The fused kernel is then taken apart: its
pieces run alone on the last rays, and fraction out its time.
"""

import argparse
import collections
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import limits
import torch

import raykiln
from raykiln.geometry.bounds import contract
from raykiln.methods.ngp.model import GridModel
from raykiln.ops.composite import composite
from raykiln.ops.cpu import fused, hashgrid
from raykiln.ops.cpu.jit import array, kernel
from raykiln.ops.cpu.mlp import forward_chunk, new_network
from raykiln.ops.march import march
from raykiln.runtime.threads import run_parts, thread_count
from raykiln.training.loop import Trainer
from raykiln.volume.method import RayMethod
from raykiln.volume.model import whole_spans

PHASES = {
    "round": (Trainer, "_run_round"),
    "beginning": (RayMethod, "begin_round"),
    "gradients": (GridModel, "gradients"),
    "update": (GridModel, "apply_gradients"),
}
LOADS_PER_LEVEL = 4
SWEPT_ARRAYS = 3
"""The gradient, the values and their mean squares."""


def watch_training(data, run, seconds):
    """The seconds of each call of each phase, the model, and its last batches."""
    times = collections.defaultdict(list)
    recent = collections.deque(maxlen=16)

    def timed(name, method):
        def call(*arguments):
            start = time.perf_counter()
            result = method(*arguments)
            times[name].append(time.perf_counter() - start)
            if name == "gradients":
                recent.append(arguments)
            return result

        return call

    with ExitStack() as stack:
        for name, (owner, method) in PHASES.items():
            stack.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        raykiln.train(data, run, seconds=seconds, device="cpu")
    return times, recent[0][0], [batch for _, batch in recent]


def seconds_of(work, items):
    """For each item, at best."""
    totals = []
    for _ in range(6):
        start = time.perf_counter()
        for item in items:
            work(item)
        totals.append(time.perf_counter() - start)
    return min(totals) / len(items)


def visited_points(model, batch):
    """In the unit cube: the samples up to each ray's surface, transparent ones included."""
    march_grid, cutoffs = model.training_plan
    rays = model._local(batch.rays)
    spans = whole_spans(len(batch.jitter), "cpu")
    samples = march(rays, batch.jitter, spans, march_grid, "cpu")
    alphas, _, owners, t = model._alphas(batch.rays, batch.jitter, samples, march_grid)
    lit = composite(alphas.clamp_min(1e-6), samples.offsets, cutoffs.transmittance, "cpu") > 0
    points = rays.origins[owners] + rays.directions[owners] * t[:, None]
    return contract(points[lit], march_grid.shell)


@torch.no_grad()
def take_apart(model, batches):
    """Seconds of a step's gradients, its forward pass and its look-ups; and the work in each."""
    field = model.field
    path = fused.FastPath(model.field.fused(), 16)

    def forward(batch):
        spans = whole_spans(len(batch.jitter), "cpu")
        with patch.object(fused, "_RAYS_PER_TASK", -(-len(spans) // thread_count())):
            path.render(model._local(batch.rays), batch.jitter, spans, *model.training_plan)

    points = [visited_points(model, batch) for batch in batches]
    visited = sum(map(len, points)) / len(points)
    last = model.gradients(batches[-1])
    seconds = {
        "gradients": seconds_of(model.gradients, batches),
        "forward": seconds_of(forward, batches),
        "look-ups": seconds_of(lambda p: hashgrid.forward(p, field.table, field.layout), points),
        "networks": network_seconds(field.trunk, field.trunk_widths) * visited
        + network_seconds(field.head, field.head_widths) * int(last.samples),
    }
    work = {
        "look-ups": visited * field.layout.levels * LOADS_PER_LEVEL,
        "networks": 2 * (visited * len(field.trunk) + int(last.samples) * len(field.head)),
        # Forward again, then the gradients of the weights and of the inputs.
        "backward": 6 * int(last.sparse.counts.sum()) * (len(field.trunk) + len(field.head)),
    }
    return seconds, work


def network_seconds(weights, widths):
    """For each row, with its chunk in cache as it is in the fused kernel."""
    chunks = 2000
    networks = [new_network(weights, widths) for _ in range(thread_count())]
    seconds = seconds_of(
        lambda _: run_parts(lambda part: _repeat(networks[part], chunks), len(networks)), [None]
    )
    return seconds / (chunks * hashgrid.CHUNK * len(networks))


@kernel
def _repeat(network, chunks):
    for _ in range(chunks):
        forward_chunk(network, hashgrid.CHUNK)


def report(times, model, batches):
    spent = {name: sum(calls[len(calls) // 2 :]) for name, calls in times.items()}
    step = spent["round"] / (len(times["gradients"]) / 2)
    fraction = {name: seconds / spent["round"] for name, seconds in spent.items()}
    alone, work = take_apart(model, batches)
    alone["backward"] = alone["gradients"] - alone["forward"]
    alone["marching"] = alone["forward"] - alone["look-ups"] - alone["networks"]
    fraction |= {name: fraction["gradients"] * alone[name] / alone["gradients"] for name in alone}
    table = array(model.field.table).nbytes
    flops = limits.flops()
    alone["update"] = fraction["update"] * step
    work["update"] = 2 * SWEPT_ARRAYS * table
    rows = {
        "look-ups": ("Hash look-ups", limits.random_loads(table), 1e6, "M loads/s"),
        "networks": ("Networks, forward", flops, 1e9, "GFLOP/s"),
        "marching": ("Marching and compositing",),
        "backward": ("Backward pass", flops, 1e9, "GFLOP/s"),
        "update": ("Scatter and update", limits.bandwidth(2 * table), 1e9, "GB/s"),
        "beginning": ("Occupancy, and drawing rays",),
    }
    print(f"A step of {len(batches[-1].jitter)} rays takes {1000 * step:.0f} ms.")
    for name, (title, *yardstick) in rows.items():
        line = f"{title:<28}{fraction[name]:>4.0%}"
        if yardstick:
            limit, scale, unit = yardstick
            line += f"{work[name] / alone[name] / scale:>8.1f} of {limit / scale:.1f} {unit}"
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        report(*watch_training(options.data, options.keep or scratch, options.seconds))
