"""raykiln eval"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.eval import EvalSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Eval(Command, EvalSettings):
    """Score a run or an octree on held-out views, with pictures of prediction, truth and error."""

    model: tyro.conf.Positional[Path]
    """A run folder or an octree .npz."""
    data: Path | None = None
    """The data set. By default the one that the model was trained on."""
    out: Path | None = None
    """The folder for scores and pictures. By default RUN/eval/SPLIT, or TREE-eval/SPLIT."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Eval, "eval", arguments)
    from raykiln.api.evaluate import evaluate

    report = evaluate(command.model, command.data, command.out, **keywords(command, EvalSettings))
    width = max(len(view.name) for view in report.per_view)
    rows = [f"{v.name:<{width}}  {v.psnr:6.2f} dB  SSIM {v.ssim:.4f}\n" for v in report.per_view]
    summary = (
        f"{''.join(rows)}\nPSNR {report.psnr:.2f} dB, SSIM {report.ssim:.4f}: the mean of "
        f"{report.views} {report.split} views on {report.background}, "
        f"at {report.seconds_per_frame:.2f} s a frame.\nScores and pictures are in {report.out}."
    )
    show(command, dataclasses.asdict(report), summary)
