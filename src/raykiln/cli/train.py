"""raykiln train"""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.methods.options import method_defaults
from raykiln.methods.registry import METHODS
from raykiln.settings.train import TrainSettings

_SUMMARY = "Train a model of a scene. The same command on an existing run resumes it."


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Paths:
    data: tyro.conf.Positional[Path]
    """A data set, a folder of photos or a video."""
    out: Path
    """The run folder."""


def _command_class() -> type:
    """The run's flags, and then those of every method in the registry."""
    choices: Any = Literal[tuple(METHODS)]
    summaries = "; ".join(f"{kind}: {entry.summary}" for kind, entry in METHODS.items())
    model = Annotated[choices, tyro.conf.arg(help=f"What to train. {summaries}.")]
    methods = dict.fromkeys(entry.settings for entry in METHODS.values())
    # A dataclass lists the fields of its last base first.
    bases = (Command, *reversed(methods), TrainSettings, _Paths)
    return dataclasses.make_dataclass(
        "Train",
        [("model", model, dataclasses.field(default=TrainSettings.model))],
        bases=bases,
        # Only the chosen method's checks apply, and `train` makes them.
        namespace={"__doc__": _SUMMARY, "__post_init__": TrainSettings.__post_init__},
        frozen=True,
        kw_only=True,
    )


def main(arguments: Sequence[str]) -> None:
    command: Any = parse(_command_class(), "train", arguments)
    from raykiln.api.train import train

    method_options = {name: getattr(command, name) for name in method_defaults()}
    report = train(command.data, command.out, **keywords(command, TrainSettings), **method_options)
    if report.rank:
        return
    show(
        command,
        report.to_json(),
        f"Trained {report.steps} steps in {report.train_seconds:.0f} s on {report.device} "
        f"({report.samples_per_second / 1e6:.2f} M samples a second), "
        f"to {report.train_psnr:.1f} dB on the training views.\n"
        f"To look at it: raykiln view {shlex.quote(str(report.run))}",
    )
