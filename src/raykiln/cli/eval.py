"""raykiln eval"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.errors import RaykilnError
from raykiln.settings.eval import EvalSettings

if TYPE_CHECKING:
    from raykiln.api.evaluate import EvalReport


@dataclasses.dataclass(frozen=True, kw_only=True)
class Eval(Command, EvalSettings):
    """Score models on held-out views, with pictures of prediction, truth and error."""

    model: tyro.conf.Positional[tuple[Path, ...]]
    """A run folder, an octree or a splat file. Several are compared in one table."""
    data: Path | None = None
    """The data set. By default the one that the model was trained on."""
    out: Path | None = None
    """The folder for scores and pictures. By default RUN/eval/SPLIT, or FILE-eval/SPLIT.
    Several models each get a folder inside it."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Eval, "eval", arguments)
    if not command.model:
        raise RaykilnError("Name a run folder, an octree or a splat file to score.")
    for model in command.model:  # now, and not after the others have been scored
        if not model.exists():
            raise RaykilnError(f"{model} does not exist.")
    from raykiln.api.evaluate import evaluate

    options = keywords(command, EvalSettings)
    if len(command.model) == 1:
        report = evaluate(command.model[0], command.data, command.out, **options)
        show(command, dataclasses.asdict(report), _summary(report))
        return
    reports = []
    for number, model in enumerate(command.model, 1):
        out = command.out and command.out / f"{number}-{model.resolve().stem}"
        try:
            reports.append(evaluate(model, command.data, out, **options))
        except RaykilnError as error:
            raise RaykilnError(f"Cannot score {model}. {error}") from error
    show(command, {"models": [dataclasses.asdict(report) for report in reports]}, _table(reports))


def _summary(report: "EvalReport") -> str:
    width = max(len(view.name) for view in report.per_view)
    rows = [
        f"{v.name:<{width}}  {v.psnr:6.2f} dB{_aligned(v.psnr_aligned)}  "
        f"SSIM {v.ssim:.4f}{_lpips('  ', v.lpips)}\n"
        for v in report.per_view
    ]
    return (
        f"{''.join(rows)}\nPSNR {report.psnr:.2f} dB{_aligned(report.psnr_aligned)}, "
        f"SSIM {report.ssim:.4f}"
        f"{_lpips(', ', report.lpips)}: the mean of "
        f"{report.views} {report.split} views on {report.background}, "
        f"at {report.seconds_per_frame:.2f} s a frame.\nScores and pictures are in {report.out}."
    )


def _aligned(score: float | None) -> str:
    return "" if score is None else f" ({score:.2f} aligned)"


def _lpips(separator: str, score: float | None) -> str:
    return "" if score is None else f"{separator}LPIPS {score:.4f}"


def _row(report: "EvalReport") -> dict[str, str]:
    first = report.per_view[0]
    return {
        "Model": str(report.model),
        "Step": str(report.step or "-"),
        "PSNR": f"{report.psnr:.2f}",
        **({} if report.psnr_aligned is None else {"Aligned": f"{report.psnr_aligned:.2f}"}),
        "SSIM": f"{report.ssim:.4f}",
        **({} if report.lpips is None else {"LPIPS": f"{report.lpips:.4f}"}),
        "s/frame": f"{report.seconds_per_frame:.2f}",
        "Views": f"{report.views} {report.split}",
        "Size": f"{first.width}x{first.height}",
    }


def _table(reports: Sequence["EvalReport"]) -> str:
    cells = [_row(report) for report in reports]
    rows = [list(cells[0]), *(list(row.values()) for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    views = {
        (report.data.resolve(), *((view.name, view.width, view.height) for view in report.per_view))
        for report in reports
    }
    if len(views) > 1:
        lines.append(
            "These scores are not of the same views at the same size, so do not compare them. "
            "--data and --downscale apply to every model."
        )
    return "\n".join(lines)
