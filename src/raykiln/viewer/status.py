"""What the page is told of a run's training: the content of status.json."""

import math
from pathlib import Path
from typing import Any, Literal, Protocol

from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import read_metrics

MAX_CURVE_POINTS = 200


class Progress(Protocol):
    @property
    def step(self) -> int: ...
    @property
    def seconds(self) -> float: ...
    @property
    def fraction(self) -> float: ...
    @property
    def psnr(self) -> float: ...


class RunStatus:
    def __init__(self, run: Path) -> None:
        self.is_training = True
        self._run = run
        self._figures: dict[str, float] = {"step": 0, "seconds": 0, "fraction": 0}
        self._curve: list[tuple[float, float]] = []

    @property
    def state(self) -> Literal["training", "finished", "stopped"]:
        if self.is_training:
            return "training"
        return "finished" if self._figures["fraction"] >= 1 else "stopped"

    def record(self, progress: Progress) -> None:
        # The log of a run that was killed goes on past its checkpoint.
        if not self._figures["step"]:
            for row in read_metrics(RunFolder(self._run).metrics):
                if row["step"] < progress.step:
                    self._extend_curve(row.get("seconds"), row.get("psnr"))
        if progress.step:  # before that, the score is of the model that seeds this one
            self._extend_curve(progress.seconds, progress.psnr)
        self._figures = {name: getattr(progress, name) for name in self._figures}

    def to_json(self) -> dict[str, Any]:
        stride = len(self._curve) // MAX_CURVE_POINTS + 1
        curve = self._curve[:-1:stride] + self._curve[-1:]
        return {"training": self.is_training, "state": self.state, **self._figures, "curve": curve}

    def _extend_curve(self, seconds: Any, psnr: Any) -> None:
        if _is_number(seconds) and _is_number(psnr):
            self._curve.append((round(seconds, 2), round(psnr, 2)))


def saved_status(run: Path, progress: Progress) -> RunStatus:
    """Of a run that is not training here, as of its checkpoint's `progress`."""
    status = RunStatus(run)
    status.record(progress)
    status.is_training = False
    return status


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
