"""The metrics log: JSON Lines, mirrored to TensorBoard where that is installed."""

import importlib.util
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from raykiln.errors import RaykilnError
from raykiln.runs.files import write_bytes


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The rows of a log, less one that a kill cut short."""
    rows = []
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        with suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict) and isinstance(row.get("step"), int)]


class MetricsLog:
    def __init__(self, path: Path, resume_step: int) -> None:
        """Rows past `resume_step` are dropped, since those steps will be taken again."""
        self._path = path
        kept = [row for row in read_metrics(path) if row["step"] <= resume_step]
        text = "".join(json.dumps(row) + "\n" for row in kept)
        write_bytes(path, text.encode(), own=resume_step > 0)
        self._board = None
        if importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(path.parent / "tensorboard", purge_step=resume_step + 1)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": step, **values}) + "\n")
        except OSError as error:
            raise RaykilnError(f"Cannot write {self._path}: {error.strerror}.") from error
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()
