"""What every command does alike: parse its options and print its report."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import tyro

from raykiln.settings.values import values_of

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


def show(command: Command, report: Mapping[str, Any], summary: str) -> None:
    print(json.dumps(report, default=str, allow_nan=False) if command.json else summary, flush=True)
