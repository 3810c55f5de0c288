"""Spherical Gaussians against harmonics on lego, and fern's tree in NDC against its field.

python benchmarks/plenoctrees.py DATA_ROOT [gaussians] [ndc] [--scale 1.7] [--fern RUN] [--keep DIR]

The two bases are trained for equal steps, since a step of each costs the same.
"""

import argparse
import math
import tempfile
from pathlib import Path

from measure import add_split_option, raykiln, row, scene_for

FERN_SECONDS = 120
TUNE_SECONDS = 60


def gaussians(options, folder):
    bases = {
        "SH": ("--sh-degree", math.isqrt(options.terms) - 1),
        "SG": ("--sg-lobes", options.terms),
    }
    common = "--model", "ngp-sh", "--steps", options.steps, "--downscale", options.downscale
    scores = {}
    for name, flags in bases.items():
        run = folder / f"lego-{name}{options.terms}"
        trained = raykiln("train", options.root / "lego", "--out", run, *common, *flags)
        scores[name] = raykiln("eval", run, "--split", options.split)["psnr"]
        row(f"lego, {name}{options.terms}, after {options.steps} steps", scores[name], "dB")
        row("  training", trained["train_seconds"], "s")
    row("  Gaussians against harmonics", scores["SG"] - scores["SH"], "dB", at_least=-0.5)


def ndc(options, folder):
    run = options.fern or folder / "fern"
    if not options.fern:
        data, _ = scene_for(options.root / "fern", options.split, folder)
        raykiln("train", data, "--out", run, "--seconds", FERN_SECONDS * options.scale)
    field = raykiln("eval", run, "--out", folder / "fern-scores")
    row("fern, the field", field["psnr"], "dB")
    stages = {
        "bake": ("--ndc",),
        "tune": ("--seconds", TUNE_SECONDS * options.scale),
        "compress": ("--max-size", "30MB"),
    }
    source = run
    for command, flags in stages.items():
        report = raykiln(command, source, "--out", folder / f"fern-{command}.npz", *flags)
        source = report["out"]
        scores = raykiln("eval", source)
        row(f"{command}, in NDC", report["wall_seconds"], "s")
        row("  peak memory", report["peak_gb"], "GB")
        row("  file", report["bytes"] / 1e6, "MB")
        row("  PSNR", scores["psnr"], "dB")
        target = -1.5 if command == "tune" else None
        row("  against the field", scores["psnr"] - field["psnr"], "dB", at_least=target)
        row("  frames a second", 1 / scores["seconds_per_frame"], "fps")


if __name__ == "__main__":
    cases = {"gaussians": gaussians, "ndc": ndc}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds lego and fern")
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--terms", type=int, choices=(4, 9, 16, 25), default=25)
    parser.add_argument("--steps", type=int, default=1000, help="of each run of lego")
    parser.add_argument("--downscale", type=float, default=1, help="of lego")
    parser.add_argument("--scale", type=float, default=1, help="multiplies fern's seconds")
    parser.add_argument("--fern", type=Path, help="a run to bake, in place of training one")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the models")
    add_split_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases:
            cases[case](options, options.keep or Path(scratch))
