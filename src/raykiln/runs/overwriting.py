"""Outputs replace raykiln's own files only. Any other file of that name is moved aside.

A file is known for raykiln's own by an empty receipt in the cache folder, so that outputs carry no
mark and their folders no extra file. Where a receipt is lost, the file is merely kept.
"""

import functools
import hashlib
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

from raykiln.errors import RaykilnError
from raykiln.runtime.cache import cache_folder
from raykiln.runtime.progress import warn


def move_into_place(new: Path, path: Path) -> None:
    """Rename `new` to `path`. What is there is set aside, unless raykiln wrote it just so."""
    old_receipt = _receipt(path)
    if old_receipt and not os.path.exists(old_receipt):  # noqa: PTH110 (never raises)
        set_aside(path, path.parent)
    spent = filter(None, (old_receipt, _receipt(new)))
    new.replace(path)
    with suppress(OSError):  # a cache that cannot be written must not fail the command
        for receipt in spent:
            receipt.unlink(missing_ok=True)
        if new_receipt := _receipt(path):
            new_receipt.parent.mkdir(parents=True, exist_ok=True)
            new_receipt.touch()


def set_aside(path: Path, folder: Path) -> None:
    """Move a file of `folder` to the same place in its first `earlier-N` that has room."""
    name = path.relative_to(folder)
    homes = (folder / f"earlier-{number}" for number in itertools.count(1))
    home = next(home for home in homes if not (home / name).exists())
    try:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, home / name)
    except OSError as error:
        raise RaykilnError(f"Cannot move {path} out of the way: {error.strerror}.") from error
    _tell_once(home)


@functools.cache
def _tell_once(home: Path) -> None:
    warn(f"Files that were in the way, and may be yours, are kept in {home}.")


def _receipt(path: Path) -> Path | None:
    """Of the file as it is now, wherever its folder is. None if there is nothing to lose."""
    with suppress(OSError):
        if path.is_file() and (stat := path.stat()).st_size:
            facts = repr((path.name, stat.st_ino, stat.st_size, stat.st_mtime_ns))
            return cache_folder("written") / hashlib.sha256(facts.encode()).hexdigest()[:32]
    return None
