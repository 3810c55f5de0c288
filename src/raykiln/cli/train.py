import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.train import TrainSettings


@dataclass(frozen=True, kw_only=True)
class Train(Command, TrainSettings):
    """Train a radiance field. The same command on an existing run resumes it."""

    data: tyro.conf.Positional[Path]
    """A data set, a folder of photos or a video."""
    out: Path
    """The run folder."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Train, "train", arguments)
    from raykiln.api.train import train

    report = train(command.data, command.out, **keywords(command, TrainSettings))
    if report.rank:
        return
    show(
        command,
        asdict(report),
        f"Trained {report.steps} steps in {report.train_seconds:.0f} s on {report.device} "
        f"({report.samples_per_second / 1e6:.2f} M samples a second), "
        f"to {report.train_psnr:.1f} dB on the training views.\n"
        f"To look at it: raykiln view {shlex.quote(str(report.run))}",
    )
