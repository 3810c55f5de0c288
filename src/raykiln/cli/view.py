"""raykiln view"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.view import ViewSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class View(ViewSettings, Command):
    """Look round splats, an octree or a run in the browser."""

    model: tyro.conf.Positional[Path]
    """A run folder, a splat file (.ply, .spz, .sog, .splat) or an octree (.npz)."""


def main(arguments: Sequence[str]) -> None:
    command = parse(View, "view", arguments)
    from raykiln.api.view import ViewReport, view

    def on_ready(report: ViewReport) -> None:
        exported = f"Wrote the site to {report.export}. Put that folder on any web server."
        show(command, vars(report), "Press Ctrl-C to stop." if report.url else exported)
        sys.stdout.flush()

    view(command.model, on_ready=on_ready, **keywords(command, ViewSettings))
