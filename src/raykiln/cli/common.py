"""What every command does alike: parse its options and print its report."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import tyro

from raykiln.settings.values import flag, values_of

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """A command's options are a subclass of this and of its settings."""

    json: bool = False
    """Print the result as one JSON object."""


def parse(command: type[T], name: str, arguments: Sequence[str]) -> T:
    return tyro.cli(
        command, prog=f"raykiln {name}", args=arguments, config=(tyro.conf.FlagCreatePairsOff,)
    )


def keywords(command: Command, settings: type) -> dict[str, Any]:
    """The options that belong to `settings`, as keywords for a public verb."""
    return values_of(command, settings)


def given_options(
    command: Command, defaults: Mapping[str, Any], arguments: Sequence[str]
) -> dict[str, Any]:
    """Those of the options in `defaults` that were typed, even if at their default values."""
    typed = {word.partition("=")[0].replace("_", "-") for word in arguments}
    return {
        name: getattr(command, name)
        for name, default in defaults.items()
        if getattr(command, name) != default or flag(name) in typed
    }


def show(command: Command, report: Mapping[str, Any], summary: str) -> None:
    print(json.dumps(report, default=str, allow_nan=False) if command.json else summary, flush=True)
