"""Bake, tune and compress a run, and score each result on held-out views.

python benchmarks/octree.py RUN [--split val] [--keep FOLDER]

The targets are for lego, or for a real capture such as fox. A capture has no validation views:
train its run with `quality.py --split val --keep`, and leave --split out here.
"""

import argparse
import tempfile
from pathlib import Path

from measure import add_split_option, raykiln, row

from raykiln import load


def measure(run, folder, tune_seconds, max_size, split):
    baked, tuned, small = (folder / f"{name}.npz" for name in ("baked", "tuned", "small"))
    field = raykiln("eval", run, "--split", split)
    unbounded = load(run).scene_info.bounds.unbounded

    def stage(*command, most_seconds=None, least_psnr=None):
        report = raykiln(*command)
        scores = raykiln("eval", report["out"], "--split", split)
        row(command[0], report["wall_seconds"], "s", at_most=most_seconds)
        row("  peak memory", report["peak_gb"], "GB", at_most=8)
        row("  leaves", report["leaves"] / 1e6, "M")
        row("  file", report["bytes"] / 1e6, "MB")
        row("  PSNR", scores["psnr"], "dB", at_least=None if unbounded else least_psnr)
        return scores

    row("the field", field["psnr"], "dB")
    stage("bake", run, "--out", baked, most_seconds=240)
    flags = "--seconds", tune_seconds, *(("--run", run) if unbounded else ())
    tree = stage("tune", baked, "--out", tuned, *flags, least_psnr=32)
    row("  against the field", tree["psnr"] - field["psnr"], "dB", -2 if unbounded else -1)
    row("  frames a second", 1 / tree["seconds_per_frame"], "fps", None if unbounded else 10)
    row("  against the field", field["seconds_per_frame"] / tree["seconds_per_frame"], "times", 4)
    scores = stage("compress", tuned, "--out", small, "--max-size", max_size, least_psnr=30.5)
    row("  lost", tree["psnr"] - scores["psnr"], "dB", at_most=None if unbounded else 0.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="such as `quality.py --keep` leaves")
    parser.add_argument("--keep", type=Path, help="where to leave the trees")
    parser.add_argument("--tune-seconds", type=float, default=60)
    parser.add_argument("--max-size", default="30MB")
    add_split_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        measure(options.run, folder, options.tune_seconds, options.max_size, options.split)
