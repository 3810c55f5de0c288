import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.poses import PosesSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Poses(Command, PosesSettings):
    """Find the camera poses of photos or a video, and write a COLMAP data set."""

    source: tyro.conf.Positional[Path]
    """A video, or a folder of photos or videos."""
    out: Path
    """The folder for the data set."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Poses, "poses", arguments)
    from raykiln.api.poses import poses

    report = poses(command.source, command.out, **keywords(command, PosesSettings))
    summary = (
        f"Placed {report.registered} of {report.total} images in {report.seconds:.0f} s. "
        f"The data set is in {report.out}."
    )
    show(command, dataclasses.asdict(report), summary)
