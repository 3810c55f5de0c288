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
from raykiln.settings.values import (
    defaults_of,
    flag,
    flags_for,
    require_known,
    require_one_of,
    values_of,
)
from raykiln.settings.view import ServerSettings

_REFUSED_ELSEWHERE = ("appearance", "sh_degree", "sg_lobes")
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

    def preferences(self) -> dict[str, Any]:
        """The settings that may change when a run is resumed, and are otherwise kept."""
        return {"memory": self.run.memory, "save_every": self.run.save_every}


def method_defaults() -> dict[str, Any]:
    """The flags of every method, with their defaults."""
    every = (defaults_of(entry.settings) for entry in METHODS.values())
    return {name: default for defaults in every for name, default in defaults.items()}


def option_defaults() -> dict[str, Any]:
    """Every option of `train`, with its default."""
    return {**defaults_of(TrainSettings), **method_defaults()}


def run_settings(options: Mapping[str, Any]) -> TrainSettings:
    """The options that do not belong to a method."""
    require_known(options, option_defaults())
    defaults = method_defaults()
    run = TrainSettings(**{name: options[name] for name in options if name not in defaults})
    require_one_of("model", run.model, METHODS)
    return run


def plan_training(options: Mapping[str, Any], own_field: bool = False) -> TrainPlan:
    run = run_settings(options)
    defaults = method_defaults()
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
    if not run.view:
        idle = flags_for(values_of(run, ServerSettings), defaults_of(ServerSettings))
        warnings += (f"{' '.join(idle)} has no effect without --view.",) if idle else ()
    return TrainPlan(run, kind, settings(**taken), warnings)


def _models_taking(name: str) -> list[str]:
    return [kind for kind, entry in METHODS.items() if name in defaults_of(entry.settings)]
