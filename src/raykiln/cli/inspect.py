"""raykiln inspect"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.data import DataSettings

if TYPE_CHECKING:
    from raykiln.api.inspect import InspectReport
    from raykiln.training.record import RunReport

_MAX_LISTED = 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inspect(Command, DataSettings):
    """Say what a data set holds, what is skipped and assumed, and draw its cameras and bounds.

    For a run, say how it was trained and how far it has come.
    """

    data: tyro.conf.Positional[Path]
    """A data set's folder, or its file of poses; or a run folder."""
    out: Path | None = None
    """Where to save the picture. By default it goes to the cache folder."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Inspect, "inspect", arguments)
    from raykiln.api.inspect import InspectReport, inspect

    report = inspect(command.data, command.out, **keywords(command, DataSettings))
    summary = _summary(report) if isinstance(report, InspectReport) else _run_summary(report)
    show(command, dataclasses.asdict(report), summary)


def _run_summary(report: "RunReport") -> str:
    state = "finished" if report.finished else "not finished"
    settings = (f"{name}={value}" for name, value in report.settings.items() if value is not None)
    rows = [
        ("Model", report.own_field or report.model),
        ("Data", f"{report.data}, {report.views} training views"),
        ("Trained", f"{report.steps} steps in {report.train_seconds:.0f} s, {state}"),
        ("PSNR", f"{report.train_psnr:.1f} dB on the training views"),
        ("Settings", ", ".join(settings)),
        ("Command", not report.own_field and report.command),
    ]
    return _lines(rows)


def _summary(report: "InspectReport") -> str:
    bounds = report.bounds
    box = f"{_vector(bounds.low, bounds.digits)} to {_vector(bounds.high, bounds.digits)}"
    why = "not usable" if report.unusable else "missing"
    rows = [
        ("Format", report.format),
        ("Frames", f"{report.frames}: {_counts(report.splits)}"),
        ("Skipped", report.skipped and f"{report.skipped} {why}: {_few(report.skipped_files)}"),
        ("Sizes", _counts({f"at {size}": count for size, count in report.sizes.items()})),
        ("Lenses", _counts(report.lenses)),
        ("Masks", report.masks),
        ("Points", report.points),
        ("Subject", box + (", with surroundings" if report.bounds.unbounded else ", alone")),
        ("Up", _vector(report.up)),
        ("Background", report.background and _vector(report.background)),
        ("Memory", f"{report.memory_bytes / 1e6:,.1f} MB of training pixels"),
        *(("Assumed", assumption) for assumption in report.assumptions),
        ("Picture", report.picture),
    ]
    return _lines(rows)


def _lines(rows: Sequence[tuple[str, object]]) -> str:
    return "\n".join(f"{label:<12}{value}" for label, value in rows if value)


def _few(items: Sequence[str]) -> str:
    return ", ".join(items[:_MAX_LISTED]) + (", ..." if len(items) > _MAX_LISTED else "")


def _counts(counts: Mapping[str, int]) -> str:
    return _few([f"{count} {name}" for name, count in counts.items() if count])


def _vector(values: Sequence[float], digits: int = 4) -> str:
    return f"({', '.join(f'{value:.{digits}g}' for value in values)})"
