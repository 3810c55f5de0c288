"""raykiln compress"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.compress import CompressSettings


@dataclass(frozen=True, kw_only=True)
class Compress(Command, CompressSettings):
    """Prune and quantise an octree, to the form that volrend and the viewer read."""

    tree: tyro.conf.Positional[Path]
    """An octree's .npz file."""
    out: Path
    """An .npz file."""
    data: Path | None = None
    """The data set on which to measure the loss. By default, the one that the tree came from."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Compress, "compress", arguments)
    from raykiln.api.compress import compress

    options = keywords(command, CompressSettings)
    report = compress(command.tree, command.out, command.data, **options)
    summary = f"Compressed {report.summary}, at coarseness {report.coarseness:.3g}."
    if report.psnr_lost is not None:
        summary += (
            f" It scores {report.psnr:.2f} dB, a loss of {report.psnr_lost:.2f} dB, on a few "
            "validation views, or training views where there are none."
        )
    show(command, asdict(report), summary)
