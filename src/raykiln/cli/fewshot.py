from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.errors import RaykilnError
from raykiln.settings.fewshot import FewshotEvalSettings, FewshotSettings
from raykiln.settings.values import flag

if TYPE_CHECKING:
    from raykiln.api.fewshot_eval import FewshotScore


@dataclass(frozen=True, kw_only=True)
class Train(Command, FewshotSettings):
    """Train a few-shot learner. The same command on an existing run resumes it."""

    data: tyro.conf.Positional[Path | None] = None
    """A folder or zip with a folder of images for each class. By default the config's root."""
    out: Path
    """The run folder."""
    cnfg: Path | None = None
    """A TRIDENT JSON config. Options given here override it."""


@dataclass(frozen=True, kw_only=True)
class Eval(Command, FewshotEvalSettings):
    """Score a few-shot run on seeded tasks from classes that it never saw."""

    run: tyro.conf.Positional[Path]
    """The run folder."""
    data: Path | None = None
    """A data set other than the run's own."""
    cnfg: Path | None = None
    """A TRIDENT JSON config, for its root, task, test steps and device."""


@dataclass(frozen=True, kw_only=True)
class Predict(Command):
    """Label images, given a few examples of each class."""

    run: tyro.conf.Positional[Path]
    """The run folder."""
    images: tyro.conf.Positional[list[Path]]
    """Images, or folders or zips of them."""
    support: Path
    """A folder or zip with a folder of examples for each class."""
    device: str = "auto"
    """A PyTorch device, such as cpu or cuda:1."""


def _typed(command: Command, settings: type, arguments: Sequence[str]) -> dict[str, Any]:
    """Only the options that were given, since a default must not override a config."""
    given = {word.partition("=")[0].replace("_", "-") for word in arguments}
    return {name: v for name, v in keywords(command, settings).items() if flag(name) in given}


def _summary(score: "FewshotScore") -> str:
    return (
        f"{score.accuracy:.2%} ± {score.ci95:.2%} on {score.tasks} {score.ways}-way "
        f"{score.shots}-shot tasks from {score.classes} {score.split} classes "
        f"({score.learner}, {'transductive' if score.transductive else 'inductive'})."
    )


def _train(arguments: Sequence[str]) -> None:
    command = parse(Train, "fewshot train", arguments)
    from raykiln.api.fewshot_train import fewshot_train

    options = _typed(command, FewshotSettings, arguments)
    report = fewshot_train(command.data, command.out, cnfg=command.cnfg, **options)
    show(
        command,
        asdict(report),
        f"Trained {report.steps} steps in {report.train_seconds:.0f} s on {report.device}. "
        f"Step {report.selected_step} was best: {_summary(report)} The run is in {report.run}.",
    )


def _eval(arguments: Sequence[str]) -> None:
    command = parse(Eval, "fewshot eval", arguments)
    from raykiln.api.fewshot_eval import fewshot_eval

    options = _typed(command, FewshotEvalSettings, arguments)
    report = fewshot_eval(command.run, command.data, cnfg=command.cnfg, **options)
    show(command, asdict(report), _summary(report))


def _predict(arguments: Sequence[str]) -> None:
    command = parse(Predict, "fewshot predict", arguments)
    from raykiln.api.fewshot_predict import fewshot_predict

    report = fewshot_predict(command.run, command.support, command.images, device=command.device)
    lines = [f"{row.image}\t{row.label}\t{row.probability:.3f}" for row in report.predictions]
    show(command, asdict(report), "\n".join(lines))


_ACTIONS = {"train": (_train, Train), "eval": (_eval, Eval), "predict": (_predict, Predict)}


def main(arguments: Sequence[str]) -> None:
    action, *rest = arguments or ["--help"]
    if action in ("-h", "--help"):
        rows = "\n".join(f"  {name:<9}{kind.__doc__}" for name, (_, kind) in _ACTIONS.items())
        print(f"usage: raykiln fewshot ACTION [options]\n\n{rows}")
    elif action in _ACTIONS:
        _ACTIONS[action][0](rest)
    else:
        raise RaykilnError(f"fewshot has no action {action!r}. It has: {', '.join(_ACTIONS)}.")
