"""Writing files so that none is ever seen half written, and reading JSON."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from raykiln.errors import FileInUse, RaykilnError
from raykiln.runs.overwriting import move_into_place
from raykiln.runtime.progress import note

MAX_TEXT_BYTES = 256_000_000
_QUIET_WAIT_SECONDS = 2
_RENAME_WAITS = (0.01, 0.05, 0.2, 0.5, 1.0)
"""Seconds. A virus scanner, or a command that is reading the file, soon lets go of it."""


@contextmanager
def replacing(path: Path, own: bool = False) -> Iterator[Path]:
    """Yield a path beside `path`, with its suffix, to write; then rename it into place.

    A file there that raykiln did not write is kept. `own` says that the caller knows it for
    raykiln's own, as a run knows the checkpoint that it resumed from.
    """
    # One name for each target, so that what a killed process left is overwritten, not piled up.
    partial = path.with_name(f".{path.stem}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _sole_writer(partial, path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            _rename_patiently(Path.replace if own else move_into_place, partial, path)
    except OSError as error:
        raise RaykilnError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _sole_writer(partial: Path, path: Path) -> Iterator[None]:
    """Waits for any other writer of `path`, and leaves nothing of `partial` behind."""
    lock = filelock.FileLock(f"{partial}.lock")
    try:
        lock.acquire(timeout=_QUIET_WAIT_SECONDS)
    except filelock.Timeout:
        note(f"Another command is writing {path}. Waiting for it to finish.")
        lock.acquire()
    try:
        yield
    finally:
        partial.unlink(missing_ok=True)
        with suppress(OSError):  # Windows removes it on release
            Path(lock.lock_file).unlink()
        lock.release()


def _rename_patiently(rename: Callable[[Path, Path], object], new: Path, path: Path) -> None:
    for wait in (*_RENAME_WAITS, 0):
        try:
            rename(new, path)
            return
        except PermissionError:
            time.sleep(wait)
    raise FileInUse(f"Cannot replace {path}: another program has it open, or it is protected.")


def write_bytes(path: Path, content: bytes, own: bool = False) -> None:
    with replacing(path, own) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: Any, own: bool = False) -> None:
    write_bytes(path, json.dumps(value, indent=2, allow_nan=False).encode() + b"\n", own)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise RaykilnError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RaykilnError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise RaykilnError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise RaykilnError(f"{path} is not valid JSON: {error.msg} at {place}.") from error
    except (RecursionError, ValueError) as error:
        raise RaykilnError(f"{path} is not usable JSON: {error}.") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)
