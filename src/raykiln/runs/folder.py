"""A run folder: its checkpoint, its log and its pictures."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from raykiln.errors import Interrupted, RaykilnError
from raykiln.runs.checkpoint import Checkpoint, read_checkpoint
from raykiln.runtime.progress import note
from raykiln.settings.values import flag


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def previews(self) -> Path:
        return self.path / "previews"

    def read(self, kind: str) -> Checkpoint:
        if not self.path.exists():
            raise RaykilnError(f"{self.path} does not exist.")
        if not self.checkpoint.is_file():
            raise RaykilnError(f"{self.path} is not a run: it has no {self.checkpoint.name}.")
        return read_checkpoint(self.checkpoint, kind)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Make the folder, and keep a second trainer out of it. A killed one frees the lock."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise RaykilnError(f"Another process is training in {self.path}.") from error
        except OSError as error:
            raise RaykilnError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def require_same_settings(self, saved: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Refuse to resume under settings other than those that the run began with."""
        conflicts = [
            f"{flag(name)} is {value}, but the run has {saved[name]}"
            for name, value in json.loads(json.dumps(given)).items()
            if name in saved and saved[name] != value
        ]
        if conflicts:
            raise RaykilnError(
                f"Cannot resume {self.checkpoint}: {'; '.join(conflicts)}. "
                "Give the run's settings, or another --out."
            )

    def note_resuming(self, step: int, seconds: float, fraction: float) -> None:
        reached = f"step {step}, after {seconds:.0f} s"
        if fraction < 1:
            note(f"Resuming {self.path} at {reached}.")
        else:
            note(f"{self.path} is finished at {reached}. A larger --seconds or --steps extends it.")

    def interrupted(self, step: int, signal_number: int) -> Interrupted:
        message = f"Stopped at step {step}, and saved in {self.path}. The same command resumes."
        return Interrupted(message, signal_number)
