"""A plot of PSNR against seconds of training, for every method. Each point is a run of its own.

python benchmarks/race.py DATA_ROOT/chair --out race.svg [--seconds 4 12 36] [--models splat ngp]
"""

import argparse
import math
import tempfile
from pathlib import Path

from measure import add_split_option, row

import raykiln
from raykiln.methods.registry import METHODS

WIDTH, HEIGHT = 640, 360
LEFT, RIGHT, TOP, BOTTOM = 56, 550, 16, 312
MODELS = [model for model in METHODS if model != "nerf-sh"]
"""On a CPU, that network would take hours to draw the test views."""
COLOURS = "#1f6feb", "#8250df", "#6e7781", "#d1242f", "#1a7f37", "#9a6700"


def text(x, y, words, anchor="middle", colour="#333"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def plot(seconds, scores):
    low = 5 * math.floor(min(map(min, scores.values())) / 5)
    high = 5 * math.ceil(max(map(max, scores.values())) / 5)
    span = math.log(seconds[-1] / seconds[0])
    xs = [LEFT + 12 + (RIGHT - LEFT - 24) * math.log(s / seconds[0]) / span for s in seconds]

    def y_of(psnr):
        return BOTTOM - (BOTTOM - TOP) * (psnr - low) / (high - low)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for psnr in range(low, high + 1, 5):
        parts.append(f'<path d="M{LEFT} {y_of(psnr):.0f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y_of(psnr) + 4, f"{psnr} dB", "end"))
    parts += [text(x, BOTTOM + 18, f"{s:g} s") for x, s in zip(xs, seconds, strict=True)]
    parts.append(text((LEFT + RIGHT) / 2, HEIGHT - 8, "Training time, on a logarithmic scale"))
    label_y = 0
    ranked = sorted(zip(scores.items(), COLOURS, strict=False), key=lambda line: -line[0][1][-1])
    for (model, values), colour in ranked:
        points = list(zip(xs, map(y_of, values), strict=True))
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>' for x, y in points]
        label_y = max(points[-1][1] + 4, label_y + 14)
        parts.append(text(RIGHT + 4, label_y, model, "start", colour))
    style = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])


def score(options, model, seconds):
    with tempfile.TemporaryDirectory() as run:
        raykiln.train(options.data, run, model=model, seconds=seconds)
        psnr = raykiln.evaluate(run, split=options.split).psnr
    row(f"{model} after {seconds:g} s", psnr, "dB")
    return psnr


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with validation views")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, nargs="+", default=[4, 12, 36])
    parser.add_argument("--models", nargs="+", choices=METHODS, default=MODELS)
    add_split_option(parser)
    options = parser.parse_args()
    scores = {m: [score(options, m, s) for s in options.seconds] for m in options.models}
    options.out.write_text(plot(options.seconds, scores), encoding="utf-8")
