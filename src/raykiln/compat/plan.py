"""What a translation gives: calls of the public verbs, which can be shown or carried out."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import raykiln
from raykiln.errors import RaykilnError
from raykiln.methods.options import plan_training
from raykiln.runs.overwriting import move_into_place
from raykiln.settings.bake import BakeSettings
from raykiln.settings.compress import CompressSettings
from raykiln.settings.eval import EvalSettings
from raykiln.settings.mesh import MeshSettings
from raykiln.settings.render import RenderSettings
from raykiln.settings.tune import TuneSettings
from raykiln.settings.values import flag

_SETTINGS: dict[str, Callable[..., object]] = {
    "train": lambda **options: plan_training(options),
    "eval": EvalSettings,
    "render": RenderSettings,
    "mesh": MeshSettings,
    "bake": BakeSettings,
    "tune": TuneSettings,
    "compress": CompressSettings,
}


@dataclass(frozen=True)
class Call:
    """`raykiln VERB SOURCE --out OUT OPTIONS`. Options that are None keep our defaults."""

    verb: str
    source: Path
    out: Path | None
    options: Mapping[str, Any] = field(default_factory=dict)
    prepare: Callable[[], None] | None = None
    """Writes a file that the call reads."""
    picture_names: Callable[[int], Mapping[str, str]] | None = None
    """For `eval`: the other tool's names for a view's "prediction" and "truth"."""

    def __post_init__(self) -> None:
        # Checked now, so that a mistake in the last call does not wait for the first to finish.
        settings = {k: v for k, v in self.keywords.items() if k not in ("out", "data", "run")}
        try:
            _SETTINGS[self.verb](**settings)
        except RaykilnError as error:
            raise RaykilnError(f"This translates to `{self.command}`, but: {error}") from error

    @property
    def keywords(self) -> dict[str, Any]:
        given = {"out": self.out, **self.options}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def command(self) -> str:
        words = ["raykiln", self.verb, self.source]
        for name, value in self.keywords.items():
            values = value if isinstance(value, tuple) else [] if value is True else [value]
            words += [flag(name), *values]
        return shlex.join(map(str, words))

    def run(self) -> Any:
        """The verb's report."""
        if self.prepare:
            self.prepare()
        verb = getattr(raykiln, "evaluate" if self.verb == "eval" else self.verb)
        report = verb(self.source, **self.keywords)
        if self.picture_names:
            for file in list(report.out.glob("[0-9]*_*.png")):
                view, _, kind = file.stem.partition("_")
                if view.isdecimal() and (name := self.picture_names(int(view)).get(kind)):
                    move_into_place(file, file.with_name(name))
        return report


@dataclass(frozen=True)
class Plan:
    calls: list[Call]
    honoured: list[str]
    no_effect: dict[str, str]
    """Each other key that was given, with the reason."""


def rounded(value: float) -> float:
    """Without the noise of binary arithmetic, so that a command shows 0.005 as 0.005."""
    return float(f"{value:.12g}")
