"""Quality after a given time, at default settings, on held-out views.

python benchmarks/quality.py DATA_ROOT [SCENE:SECONDS ...] [--split val] [--keep DIR]
python benchmarks/quality.py DATA_ROOT --model plenoxels [--scale 1.7]
"""

import argparse
import tempfile
from pathlib import Path

from measure import add_split_option, raykiln, row, scene_for

TARGETS = {
    "lego:30": 29.5,
    "lego:120": 32.5,
    "lego:300": 32.5,
    "lego:600": 34.5,
    "chair:120": 31.3,
    "fox:120": 25,
    "fox:300": 25,
    "fern:300": 24.5,
    "beer:300": 24,
}
TARGETS_OF = {"ngp": TARGETS, "plenoxels": {"lego:120": 31.5}}
HALF_SIZE = ("fox", "beer")


def measure(root, case, runs, split, model="ngp", scale=1):
    scene, seconds = case.split(":")
    run = runs / (f"{scene}-{seconds}" if model == "ngp" else f"{scene}-{seconds}-{model}")
    size = ["--downscale", 2] if scene in HALF_SIZE else []
    data, scored = scene_for(root / scene, split, runs)
    budget = ["--seconds", float(seconds) * scale]
    trained = raykiln("train", data, "--out", run, "--model", model, *budget, *size)
    scores = raykiln("eval", run, "--split", scored)
    target = TARGETS_OF[model].get(case) if split == "test" else None
    row(f"{scene} after {seconds} s, {split} views", scores["psnr"], "dB", at_least=target)
    row("  SSIM", 100 * scores["ssim"], "%")
    row("  samples a second", trained["samples_per_second"] / 1e6, "M")
    is_lego = (scene, model) == ("lego", "ngp")
    row("  peak memory", trained["peak_gb"], "GB", at_most=1.5 if is_lego else None)
    row("  one frame", scores["seconds_per_frame"], "s", at_most=1.5 if is_lego else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds lego, chair, fox, fern and beer")
    parser.add_argument("cases", nargs="*", help="by default, those that the model has targets for")
    parser.add_argument("--model", choices=TARGETS_OF, default="ngp")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the seconds")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the runs")
    add_split_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases or TARGETS_OF[options.model]:
            runs = options.keep or Path(scratch)
            measure(options.root, case, runs, options.split, options.model, options.scale)
