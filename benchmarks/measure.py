"""What the benchmarks share: running a command as a user would, and printing a row."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path


def raykiln(*arguments, **environment):
    """The command's JSON report, with its `wall_seconds` and its `peak_gb` of resident memory."""
    command = [sys.executable, "-m", "raykiln", *map(str, arguments), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return json.loads(output) | {"wall_seconds": time.perf_counter() - start, "peak_gb": peak}


def speed_between(earlier, later):
    """Samples a second between two reports of one run."""
    before, after = (r["samples_per_second"] * r["train_seconds"] for r in (earlier, later))
    return (after - before) / (later["train_seconds"] - earlier["train_seconds"])


def add_split_option(parser):
    parser.add_argument(
        "--split",
        choices=("test", "val"),
        default="test",
        help="the views to score: choose settings on val, and report on test",
    )


def scene_for(data, split, scratch):
    """The data set to train on, and the split to give `eval`, in order to score `split`.

    A capture has no validation views. For those it gets a copy without its test photos, from
    which training then holds out every eighth.
    """
    import numpy as np

    from raykiln.data.read import read_scene
    from raykiln.settings.data import DataSettings

    if split == "test":
        return data, split
    scene = read_scene(data.absolute(), DataSettings())
    if scene.split("val"):
        return data, split
    copy = scratch / f"{data.name}-without-test"
    if not copy.exists():
        hidden = {frame.image.stem for frame in scene.split("test")}
        shutil.copytree(
            data.absolute(),
            copy,
            ignore=lambda _, names: [name for name in names if Path(name).stem in hidden],
            copy_function=os.symlink,
        )
        if scene.format == "llff":  # its rows match the images by their order
            frames = sorted(scene.frames, key=lambda frame: frame.image)
            rows = np.load(data / "poses_bounds.npy")[[frame.split != "test" for frame in frames]]
            (copy / "poses_bounds.npy").unlink()
            np.save(copy / "poses_bounds.npy", rows)
    return copy, "test"


def row(name, measured, unit, at_least=None, at_most=None):
    verdict = ""
    if at_least is not None:
        verdict = f"at least {at_least}: {'met' if measured >= at_least else 'MISSED'}"
    if at_most is not None:
        verdict = f"at most {at_most}: {'met' if measured <= at_most else 'MISSED'}"
    print(f"{name:<52}{measured:>9.2f} {unit:<6}{verdict}", flush=True)
