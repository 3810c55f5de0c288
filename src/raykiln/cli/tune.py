"""raykiln tune"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.tune import TuneSettings


@dataclass(frozen=True, kw_only=True)
class Tune(Command, TuneSettings):
    """Optimise an octree's leaves against the training views."""

    tree: tyro.conf.Positional[Path]
    """An octree's .npz file."""
    out: Path
    """An .npz file."""
    data: Path | None = None
    """The data set. By default, the one that the tree came from."""
    run: Path | None = None
    """The run that the tree was baked from, for photos that show things outside its box."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Tune, "tune", arguments)
    from raykiln.api.tune import tune

    options = keywords(command, TuneSettings)
    report = tune(command.tree, command.out, command.data, command.run, **options)
    gain = f"{report.epochs:.1f} epochs gained {report.gain:.2f} dB on the validation rays"
    show(command, asdict(report), f"Tuned {report.summary}: {gain}.")
