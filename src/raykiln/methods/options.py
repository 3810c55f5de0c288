"""Sorts the options of `train` into those of the run, those of its method, and the rest."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from raykiln.errors import RaykilnError
from raykiln.methods.registry import METHODS, OWN_FIELD, entry_of
from raykiln.methods.settings import MethodSettings
from raykiln.settings.data import DataSettings
from raykiln.settings.train import TrainSettings
from raykiln.settings.values import defaults_of, flag, require_known, require_one_of, values_of

_REFUSED_ELSEWHERE = ("appearance", "sh_degree")
"""With a method that does not take them, these are an error. Other flags are only a warning."""


@dataclass(frozen=True)
class TrainPlan:
    run: TrainSettings
    kind: str
    method: MethodSettings
    warnings: tuple[str, ...]
    """One for each option that was given and has no effect."""

    def fixed(self) -> dict[str, Any]:
        """The settings that define a run, and so cannot change when it is resumed."""
        defining = {"model": self.run.model, "seed": self.run.seed, "box": self.run.box}
        return {**values_of(self.run, DataSettings), **defining, **dataclasses.asdict(self.method)}


def method_defaults() -> dict[str, Any]:
    """The flags of every method, with their defaults."""
    every = (defaults_of(entry.settings) for entry in METHODS.values())
    return {name: default for defaults in every for name, default in defaults.items()}


def plan_training(options: Mapping[str, Any], own_field: bool = False) -> TrainPlan:
    defaults = method_defaults()
    require_known(options, [*defaults_of(TrainSettings), *defaults])
    run = TrainSettings(**{name: options[name] for name in options if name not in defaults})
    require_one_of("model", run.model, METHODS)
    given = {name: value for name, value in options.items() if value != defaults.get(name, value)}
    for name in _REFUSED_ELSEWHERE:
        if name in given and run.model not in _models_taking(name):
            models = " or ".join(_models_taking(name))
            raise RaykilnError(f"{flag(name)} needs --model {models}, not {run.model}.")

    kind = OWN_FIELD if own_field else run.model
    settings = entry_of(kind).settings
    taken = {name: value for name, value in given.items() if name in defaults_of(settings)}
    trained = "a field of your own" if own_field else f"--model {kind}"
    warnings = tuple(
        f"{flag(name)} has no effect on {trained}. "
        f"It is for --model {' or '.join(_models_taking(name))}."
        for name in given
        if name not in taken
    )
    return TrainPlan(run, kind, settings(**taken), warnings)


def _models_taking(name: str) -> list[str]:
    return [kind for kind, entry in METHODS.items() if name in defaults_of(entry.settings)]
