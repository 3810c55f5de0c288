"""raykiln export"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.export import ExportSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Paths:
    model: tyro.conf.Positional[Path]
    """A splat run, or a splat file."""
    out: Path
    """A .ply, .compressed.ply, .spz, .splat, .sog or .glb file; or an .html page, which holds the
    scene and its viewer."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export(Command, ExportSettings, _Paths):
    """Write splats as a file for other programs, or as a page that opens with a double click."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Export, "export", arguments)
    from raykiln.api.export import export

    report = export(command.model, command.out, **keywords(command, ExportSettings))
    summary = f"Wrote {report.splats:,} splats to {report.out} ({report.bytes / 1e6:,.1f} MB)."
    if report.floaters:
        summary += f" {report.floaters:,} floaters were left out."
    show(command, dataclasses.asdict(report), summary)
