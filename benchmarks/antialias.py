"""`ngp` with and without --antialias, scored at full size and at 1/2, 1/4 and 1/8.

python benchmarks/antialias.py DATA_ROOT [--scale 2] [--split val] [--keep DIR]

The plain run has the name that quality.py gives it, so one --keep folder serves both scripts.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from measure import add_split_option, raykiln, row

SECONDS = 120
FACTORS = 1, 2, 4, 8
LEAST_GAINS = {"full size": -0.5, "1/8 size": 3, "mean of the sizes": 1.5}


def scores_of(runs, options, *flags):
    seconds = round(SECONDS * options.scale)
    run = runs / f"lego-{seconds}{'-antialias' if flags else ''}"
    trained = raykiln("train", options.root / "lego", "--out", run, "--seconds", seconds, *flags)
    scores = {}
    for factor in FACTORS:
        report = raykiln("eval", run, "--split", options.split, "--downscale", factor)
        scores[f"1/{factor} size" if factor > 1 else "full size"] = report["psnr"]
    scores["mean of the sizes"] = statistics.fmean(scores.values())
    for size, score in scores.items():
        row(f"lego, {' '.join(['ngp', *flags])}, {size}", score, "dB")
    row("  samples a second", trained["samples_per_second"] / 1e6, "M")
    return scores


def measure(options, runs):
    plain = scores_of(runs, options)
    smooth = scores_of(runs, options, "--antialias")
    for size in plain:
        row(f"gain, {size}", smooth[size] - plain[size], "dB", at_least=LEAST_GAINS.get(size))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds lego")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the seconds")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the runs")
    add_split_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(options, options.keep or Path(scratch))
