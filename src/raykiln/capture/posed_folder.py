"""The folder that `poses` writes, which may also hold the user's own files.

A result is made in a hidden scratch folder, and moved into place only once it is complete. The
record lists each file that was written with a digest, so that no other file is ever deleted.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from raykiln.capture.sources import Capture
from raykiln.capture.video import is_video
from raykiln.data.formats.finder import list_folder
from raykiln.errors import RaykilnError
from raykiln.runs.files import read_json, write_json
from raykiln.runs.overwriting import set_aside

FORMAT_VERSION = 1
LOG = "colmap.log"
MODEL = "sparse/0"
_MODEL_FILES = [f"{MODEL}/{n}.bin" for n in ("cameras", "images", "points3D", "rigs", "frames")]

Record = dict[str, Any]
Digests = Mapping[str, str | None]
"""By a file's path in the folder. None: its name is one that was written, but who knows."""


@dataclass(frozen=True)
class PosedFolder:
    path: Path

    @property
    def images(self) -> Path:
        return self.path / "images"

    @property
    def scratch(self) -> Path:
        return self.path / ".poses.partial"

    @property
    def staged(self) -> Path:
        """The next result, laid out as it will be."""
        return self.scratch / "result"

    @property
    def _record_file(self) -> Path:
        return self.path / "poses.json"

    def record(self) -> Record:
        """Empty if the folder was not made here."""
        record = read_json(self._record_file) if self._record_file.is_file() else None
        if not isinstance(record, dict) or not {"format_version", "request"} <= record.keys():
            return {}
        if record["format_version"] != FORMAT_VERSION:
            raise RaykilnError(
                f"{self._record_file} is from another version of raykiln. Give a new --out."
            )
        return record

    def finished_request(self) -> Record | None:
        """What the complete result that is here was made from."""
        record = self.record()
        whole = "left_out" in record and self.images.is_dir() and (self.path / MODEL).is_dir()
        return record["request"] if whole else None

    @contextmanager
    def working_on(self, request: Record) -> Iterator[None]:
        """Keep a second process out, and keep the scratch folder if it is of the same request."""
        marker = self.scratch / "request.json"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.path / ".poses.lock", blocking=False):
                if not marker.exists() or read_json(marker) != request:
                    shutil.rmtree(self.scratch, ignore_errors=True)
                    write_json(marker, request)
                try:
                    yield
                except RaykilnError:
                    self._clear_scratch_but_log()  # going on from here would fail again
                    raise
                shutil.rmtree(self.scratch, ignore_errors=True)
        except filelock.Timeout as error:
            raise RaykilnError(f"Another process is finding poses in {self.path}.") from error
        except OSError as error:
            raise RaykilnError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def staged_digests(self) -> dict[str, str | None]:
        files = sorted(path for path in self.staged.rglob("*") if path.is_file())
        return {path.relative_to(self.staged).as_posix(): _digest(path) for path in files}

    def require_room(self, new: Digests, capture: Capture) -> None:
        """Refuse to put `new` and a model where something of the user's is."""
        record = self.record()
        written = self._written(record, capture)
        foreign = [] if record else ["poses.json", "sparse"]
        if not record.get("made_images") and not capture.is_in(self.images):
            foreign.append("images")
        for name in [*foreign, *new, *_MODEL_FILES, LOG]:
            path = self.path / name
            if path.exists() and name not in written and not _holds(path, new.get(name)):
                raise RaykilnError(f"{path} is in the way. Give an --out that is new or empty.")

    def publish(self, record: Record, capture: Capture) -> None:
        """Put the staged files in place of the last result. If cut short, it can be done again."""
        new = record["written"]
        self.require_room(new, capture)
        last = self.record()
        written = self._written(last, capture)
        there = {name for name in new if _holds(self.path / name, new[name])}
        # A file of the user's that happens to be just what is needed stays the user's.
        ours = {name: new[name] for name in new if name in written or name not in there}
        record = {"format_version": FORMAT_VERSION, **record, "written": ours}
        if last:
            write_json(self._record_file, _unfinished(last), own=True)
        self._remove({name: written[name] for name in written.keys() - there})
        write_json(self._record_file, _unfinished(record), own=True)
        for name in new.keys() - there:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.staged / name, self.path / name)
        write_json(self._record_file, record, own=True)

    def _written(self, record: Record, capture: Capture) -> Digests:
        """What the last result consists of. A file that is now an input is the user's."""
        written = record.get("written", self._written_unlisted(record))
        masks = (mask.path for mask in capture.masks.values())
        inputs = {path.resolve() for path in (*capture.files, *masks)}
        return {
            name: digest
            for name, digest in written.items()
            if _stays_inside(name) and (self.path / name).resolve() not in inputs
        }

    def _written_unlisted(self, record: Record) -> Digests:
        """The first release listed no files, so they are known by their names alone."""
        if not record:
            return {}
        names = [*_MODEL_FILES, LOG]
        if record.get("made_images"):
            sources = [Path(name) for name in record["request"]["files"]]
            stems = {name for source in sources for name in (source.name, source.stem)}
            from_video = any(map(is_video, sources))
            names += [
                f"images/{image.name}"
                for image in list_folder(self.images)
                if image.stem in stems or (from_video and re.fullmatch(r"frame_\d{6}", image.stem))
            ]
        return dict.fromkeys(names)

    def _remove(self, files: Digests) -> None:
        """Delete those that are as they were written. The others may hold the user's work."""
        for name, digest in files.items():
            path = self.path / name
            if _holds(path, digest):
                path.unlink()
            elif path.exists():
                set_aside(path, self.path)
            with suppress(OSError):  # unless it is empty
                path.parent.rmdir()

    def _clear_scratch_but_log(self) -> None:
        for path in list_folder(self.scratch):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != LOG:
                path.unlink()


def _unfinished(record: Record) -> Record:
    return {key: value for key, value in record.items() if key != "left_out"}


def _stays_inside(name: str) -> bool:
    """The record may have come from elsewhere, with the folder."""
    return not (Path(name).anchor or ".." in Path(name).parts)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _holds(path: Path, digest: str | None) -> bool:
    return digest is not None and path.is_file() and _digest(path) == digest
