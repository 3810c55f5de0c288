"""Splats against their targets and against the hash grid, at default settings, on held-out views.

python benchmarks/splats.py DATA_ROOT [SCENE:SECONDS ...] [--posed DIR] [--split val] [--keep DIR]

Seconds are for a machine on which `ngp` trains 1.9 M samples a second on lego. A first run of `ngp`
measures this machine's rate, and every budget is multiplied by 1.9 M over that.
"""

import argparse
import tempfile
from pathlib import Path

from measure import add_split_option, raykiln, row, scene_for

REFERENCE_RATE = 1.9e6
TARGETS = {
    "lego:5": 31,
    "lego:10": 31,
    "lego:15": 34,
    "lego:30": 34,
    "lego:60": 36,
    "lego:120": 36,
    "chair:30": 35,
    "fox:15": 30.7,
}
LEADS = {"fox:30": 0.5, "fox:120": 0.5, "fern:60": 0, "beer:60": 0, "castle:60": 0, "banana:60": 2}
"""In dB, over `ngp` in the same time."""
POSED = "beer", "castle", "banana"
HALF_SIZE = "fox", "beer"


def trained(options, case, model, scale, **environment):
    """The reports of `train` and of `eval`."""
    scene, seconds = case.split(":")
    run = options.keep / f"{scene}-{seconds}-{model}"
    data = (options.posed if scene in POSED else options.root) / scene
    data, split = scene_for(data, options.split, options.keep)
    flags = ["--model", model, "--seconds", float(seconds) * scale]
    flags += ["--downscale", 2] if scene in HALF_SIZE else []
    report = raykiln("train", data, "--out", run, *flags, **environment)
    return report, raykiln("eval", run, "--split", split, **environment)


def measure(options, case, scale, field_frame_seconds):
    report, scores = trained(options, case, "splat", scale)
    row(f"{case}, {options.split} views", scores["psnr"], "dB", at_least=TARGETS.get(case))
    row("  SSIM", 100 * scores["ssim"], "%")
    print(f"  {report['splats']:,.0f} splats, {report['steps']:,} steps")
    row("  peak memory", report["peak_gb"], "GB", at_most=1.5 if case == "lego:120" else None)
    rate = 1 / scores["seconds_per_frame"]
    row("  frames a second", rate, "", at_least=round(100 / scale) if case == "lego:15" else None)
    if case == "lego:30" and field_frame_seconds:
        row("  against ngp's frames", rate * field_frame_seconds, "times", at_least=10)
    if case in LEADS and not options.alone:
        source = {"PYTHONPATH": options.baseline} if options.baseline else {}
        _, field = trained(options, case, "ngp", scale, **source)
        row("  ngp", field["psnr"], "dB")
        row("  ngp's SSIM", 100 * field["ssim"], "%")
        row("  lead over ngp", scores["psnr"] - field["psnr"], "dB", at_least=LEADS[case])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds lego, chair, fox and fern")
    parser.add_argument("cases", nargs="*", default=[*TARGETS, *LEADS])
    parser.add_argument("--posed", type=Path, help="holds what `poses` made of " + ", ".join(POSED))
    parser.add_argument("--scale", type=float, help="for the budgets, if it is known already")
    parser.add_argument("--baseline", help="the src folder of another version, whose ngp to run")
    parser.add_argument("--alone", action="store_true", help="do not run ngp beside the splats")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the runs")
    add_split_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.keep = options.keep or Path(scratch)
        scale = options.scale
        frame_seconds = None
        if not scale:
            report, scores = trained(options, "lego:30", "ngp", 1)
            scale = REFERENCE_RATE / report["samples_per_second"]
            frame_seconds = scores["seconds_per_frame"]
            row("ngp on lego after 30 s, unscaled", scores["psnr"], "dB")
            row("  samples a second", report["samples_per_second"] / 1e6, "M")
            row("  one frame", frame_seconds, "s")
            row("  so seconds are multiplied by", scale, "")
        for case in options.cases:
            if options.posed or case.split(":")[0] not in POSED:
                measure(options, case, scale, frame_seconds)


if __name__ == "__main__":
    main()
