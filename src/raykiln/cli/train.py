"""raykiln train"""

import ast
import dataclasses
import inspect
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from raykiln.cli.common import Command, given_options, parse, show
from raykiln.methods.options import option_defaults
from raykiln.methods.registry import METHODS
from raykiln.settings.train import TrainSettings

if TYPE_CHECKING:
    from raykiln.api.train_report import TrainReport

_SUMMARY = (
    "Train a model of a scene. The same command on an existing run resumes it, "
    "and so does `raykiln train RUN`."
)
_FIRST_IN_HELP = (
    "data out model seconds steps view downscale holdout box max_splats refine device json"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Paths:
    data: tyro.conf.Positional[Path]
    """A data set, a folder of photos or a video; or a run to resume."""
    out: Path | None = None
    """The run folder. It is needed unless a run is given to resume."""


def _command_class() -> type:
    """The common flags, the rest of the run's, and then those of every method in the registry."""
    choices: Any = Literal[tuple(METHODS)]
    summaries = "; ".join(f"{kind}: {entry.summary}" for kind, entry in METHODS.items())
    model = Annotated[choices, tyro.conf.arg(help=f"What to train. {summaries}.")]
    fields = {"model": (model, dataclasses.field(default=TrainSettings.model))}
    methods = [entry.settings for entry in METHODS.values()]
    for settings in sorted(methods, key=lambda kind: len(dataclasses.fields(kind))):
        fields |= _flags_of(settings)
    # A dataclass lists the fields of its last base first, and an override keeps its field's place.
    places = [(name, object) for name in _FIRST_IN_HELP.split()]
    first = dataclasses.make_dataclass("First", places, frozen=True, kw_only=True)
    return dataclasses.make_dataclass(
        "Train",
        [(name, *definition) for name, definition in fields.items()],
        bases=(Command, TrainSettings, _Paths, first),
        namespace={"__doc__": _SUMMARY},
        frozen=True,
        kw_only=True,
    )


def _flags_of(settings: type) -> dict[str, tuple[Any, Any]]:
    """Copied, not inherited: two methods may order the bases that they share differently."""
    docstrings = {
        name: text for kind in reversed(settings.__mro__[:-1]) for name, text in _docstrings(kind)
    }
    return {
        field.name: (
            Annotated[field.type, tyro.conf.arg(help=docstrings.get(field.name))],
            dataclasses.field(default=field.default),
        )
        for field in dataclasses.fields(settings)
    }


def _docstrings(kind: type) -> Iterator[tuple[str, str]]:
    """Each field's name, with the string that follows it in the class's source."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    for field, text in pairwise(ast.iter_child_nodes(definition)):
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
            yield ast.unparse(field.target), " ".join(ast.literal_eval(text.value).split())


def main(arguments: Sequence[str]) -> None:
    command: Any = parse(_command_class(), "train", arguments)
    from raykiln.api.train import train

    options = given_options(command, option_defaults(), arguments)
    report = train(command.data, command.out, **options)
    if not report.rank:
        show(command, report.to_json(), _summary(report))


def _summary(report: "TrainReport") -> str:
    speed = f"{report.samples_per_second / 1e6:.2f} M samples a second"
    splats = f"{report.splats:,.0f} splats, " if "splats" in report.figures else ""
    training = f"{report.train_psnr:.1f} dB on the training views"
    if report.held_out_psnr is None:
        scores = f"It scores {training}. No held-out view was scored."
    else:
        scores = (
            f"It scores {training}, and about {report.held_out_psnr:.1f} dB on "
            f"{report.held_out_views} held-out {report.held_out_split} views."
        )
    return (
        f"Trained {report.steps} steps in {report.train_seconds:.0f} s on {report.device} "
        f"({splats}{speed}).\n{scores}\nTo look at it: raykiln view {shlex.quote(str(report.run))}"
    )
