"""raykiln build"""

import dataclasses
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.build import BuildSettings

if TYPE_CHECKING:
    from raykiln.api.build import BuildReport


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Paths:
    source: tyro.conf.Positional[Path]
    """A folder of photos, a video or a data set."""
    out: Path
    """The folder for all that it makes."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Build(Command, BuildSettings, _Paths):
    """Make a page, a splat file and a video of a capture. The same command resumes."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Build, "build", arguments)
    from raykiln.api.build import build

    report = build(command.source, command.out, **keywords(command, BuildSettings))
    show(command, dataclasses.asdict(report), _summary(report))


def _summary(report: "BuildReport") -> str:
    made = {"Page": report.page, "Splats": report.splats, "Video": report.video}
    made["Mesh"] = report.mesh
    lines = [f"Built from {report.registered} of {report.total} photos in {report.seconds:.0f} s:"]
    for kind, path in made.items():
        if path:
            lines.append(f"  {kind:<8}{path} ({path.stat().st_size / 1e6:,.1f} MB)")
    if report.psnr is not None:
        views = f"{report.psnr_views} held-out photo{'s' if report.psnr_views > 1 else ''}"
        score = f"It scores {report.psnr:.1f} dB on {views}, which the data set keeps for testing."
        if report.psnr_is_early:
            score = f"Half-way, it scored {report.psnr:.1f} dB on {views}. Then it trained on all."
        lines += ["", score]
    if report.advice:
        lines += ["", "For a better result:"]
        lines += ["- " + textwrap.indent(fault, "  ").lstrip() for fault in report.advice]
    else:
        lines.append("No fault was found in the capture.")
    return "\n".join(lines)
