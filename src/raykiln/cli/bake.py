"""raykiln bake"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.bake import BakeSettings


@dataclass(frozen=True, kw_only=True)
class Bake(Command, BakeSettings):
    """Turn a run into an octree that renders in real time, in svox's format."""

    run: tyro.conf.Positional[Path]
    """A run folder."""
    out: Path
    """An .npz file."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Bake, "bake", arguments)
    from raykiln.api.bake import bake

    report = bake(command.run, command.out, **keywords(command, BakeSettings))
    summary = f"Baked {report.summary}. `raykiln tune` sharpens it, and `compress` shrinks it."
    show(command, asdict(report), summary)
