"""A run folder: its checkpoint, its log and its pictures."""

import json
import os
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

CHECKPOINT = "checkpoint.safetensors"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __post_init__(self) -> None:
        try:
            str(self.path).encode()
        except UnicodeEncodeError as error:
            raise RaykilnError(
                f"A run's path must be UTF-8 text, and {os.fsencode(self.path)!r} is not."
            ) from error

    @property
    def checkpoint(self) -> Path:
        return self.path / CHECKPOINT

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def settings(self) -> Path:
        return self.path / "settings.json"

    @property
    def poses(self) -> Path:
        """The data set that is made when a run is given bare photos or a video."""
        return self.path / "poses"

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
        saved, given = json.loads(json.dumps([saved, given]))  # a tuple then equals its list
        conflicts = [
            f"{flag(name)} is {value}, but the run has {saved[name]}"
            for name, value in given.items()
            if name in saved and saved[name] != value
        ]
        if conflicts:
            raise RaykilnError(
                f"Cannot resume {self.checkpoint}: {'; '.join(conflicts)}. "
                "Leave out what differs, or give another --out."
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
