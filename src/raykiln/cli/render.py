"""raykiln render"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.render import RenderSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Render(Command, RenderSettings):
    """Render a run, an octree or splats to PNGs or a video. The data set is not needed."""

    model: tyro.conf.Positional[Path]
    """A run folder, an octree .npz or a splat file."""
    out: Path
    """A folder for PNGs, or an .mp4 file."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Render, "render", arguments)
    from raykiln.api.render import render

    report = render(command.model, command.out, **keywords(command, RenderSettings))
    summary = (
        f"Rendered {report.frames} frames of {report.width}×{report.height} to {report.out} "
        f"in {report.seconds:.1f} s."
    )
    show(command, dataclasses.asdict(report), summary)
