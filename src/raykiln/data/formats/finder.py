"""Finds the files that a data set lists, after it has moved between machines and tools."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from raykiln.errors import RaykilnError
from raykiln.images import SUFFIXES, UNREAD_SUFFIXES, is_image, unusable_reason

ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".rar")
_MAX_DEPTH = 32


def list_folder(folder: Path) -> list[Path]:
    """Sorted by name, without hidden files. Empty if there is no such folder."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (strings sort much faster than paths)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise RaykilnError(f"Cannot read {folder}: {error.strerror}.") from error
    return [folder / name for name in sorted(names) if not name.startswith(".")]


def list_images(folder: Path) -> list[Path]:
    return [path for path in list_folder(folder) if is_image(path)]


def why_not_a_folder(path: Path) -> str | None:
    """For what is there in place of a folder: its archive, or a link that leads nowhere."""
    if path.is_symlink() and not path.exists():
        return f"{path} is a link to {path.readlink()}, which does not exist."
    if path.suffix.lower() in ARCHIVE_SUFFIXES and path.is_file():
        return f"{path} is an archive. Unpack it first."
    return None


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(listed: str) -> list[str]:
    parts = listed.strip().replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")][-_MAX_DEPTH:]


class Finder:
    """Each folder is listed once, so that finding N files takes time linear in N."""

    def __init__(self, root: Path, photo_folder: Path | None = None) -> None:
        """`photo_folder` stands in for the folder of images that the format expects."""
        self.root = root
        self._photo_folder = photo_folder
        self._indices: dict[Path, dict[str, list[Path]]] = {}
        self._numbered: dict[str, dict[int, Path]] = {}

    def entries(self, folder: Path) -> list[Path]:
        """As `list_folder`, but from memory."""
        return [path for paths in self._index(folder).values() for path in paths]

    def subfolders(self, folder: Path) -> list[Path]:
        """Those that can be read, without the one that macOS adds to an archive."""
        return [
            path
            for path in self.entries(folder)
            if not is_image(path)
            and path.name != "__MACOSX"
            and path.is_dir()
            and os.access(path, os.R_OK | os.X_OK)
        ]

    def child(self, folder: Path, name: str) -> Path | None:
        """The entry of that name, in any letter case."""
        if name == "..":
            return folder / name
        matches = self._index(folder).get(folded(name), [])
        if len(matches) > 1:
            exact = [path for path in matches if path.name == name]
            if not exact:
                raise RaykilnError(f"{name!r} could be {matches[0]} or {matches[1]}. Rename one.")
            matches = exact
        return matches[0] if matches else None

    def entry(self, *names: str, under: Path | None = None) -> Path | None:
        """The file or folder at that path from the root, in any letter case."""
        path: Path | None = under or self.root
        for name in names:
            path = path and self.child(path, name)
        return path

    def file(self, listed: str) -> Path | None:
        """The listed file, which is not an image."""
        parts = _parts(listed)
        return next(filter(None, (self.entry(*parts[i:]) for i in range(len(parts)))), None)

    def image(self, folder: Path, *parts: str) -> Path | None:
        """The image at that path from `folder`, whose suffix may be missing or have changed."""
        parent = self.entry(*parts[:-1], under=folder)
        if parent is None or not parts:
            return None
        name = parts[-1]
        has_suffix = Path(name).suffix.lower() in SUFFIXES + UNREAD_SUFFIXES
        return self._file_named(parent, name, stem=Path(name).stem if has_suffix else name)

    def versions(self, listed: str, home: str = "images") -> dict[int, Path]:
        """The listed image under 1, and its copy in the folder `home`_N under N."""
        parts = _parts(listed)
        names = [folded(part) for part in parts]
        inside = parts[len(parts) - names[::-1].index(home) :] if home in names else parts
        folders = self.numbered_folders(home)
        if self._photo_folder and home != "masks":
            folders = {**folders, 1: self._photo_folder}
        found = {factor: self._by_tail(folder, inside) for factor, folder in folders.items()}
        found[1] = self._as_listed(listed) or self._by_tail(self.root, parts, 2) or found.get(1)
        if not any(found.values()):
            found[1] = self.image(self.root, *parts[-1:])
        return {factor: path for factor, path in found.items() if path}

    def numbered_folders(self, home: str = "images") -> dict[int, Path]:
        """The folder `home` under 1, and `home`_N under N."""
        if home not in self._numbered:
            self._numbered[home] = {
                int(match[1] or 1): path
                for path in reversed(list_folder(self.root))
                if (match := re.fullmatch(rf"{home}(?:_([1-9]\d?))?", folded(path.name)))
            }
        return self._numbered[home]

    def by_tail(self, folder: Path, listed: str) -> Path | None:
        """The listed image in `folder`, whatever folders its listed path begins with."""
        return self._by_tail(folder, _parts(listed))

    def _file_named(self, folder: Path, name: str, stem: str) -> Path | None:
        for candidate in (name, *(stem + suffix for suffix in SUFFIXES)):
            path = self.child(folder, candidate)
            if path and path.is_file() and path.suffix.lower() not in UNREAD_SUFFIXES:
                return path
        return None

    def _as_listed(self, listed: str) -> Path | None:
        """An absolute path that holds on this machine."""
        path = Path(listed)
        if path.is_absolute() and os.path.isdir(path.parent):  # noqa: PTH112 (never raises)
            return self.image(path.parent, path.name)
        return None

    def _by_tail(self, folder: Path, parts: Sequence[str], shortest: int = 1) -> Path | None:
        """The image at the longest end of the path that holds, which drops a foreign prefix."""
        starts = range(max(len(parts) - shortest, 0) + 1)
        tails = (self.image(folder, *parts[start:]) for start in starts)
        return next(filter(None, tails), None)

    def _index(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._indices:
            index = defaultdict(list)
            for path in list_folder(folder):
                index[folded(path.name)].append(path)
            self._indices[folder] = index
        return self._indices[folder]


class UnusableFinder(Finder):
    """Finds, where a listed image should be, what is there but cannot be read as one."""

    def _file_named(self, folder: Path, name: str, stem: str) -> Path | None:
        candidates = (name, *(stem + suffix for suffix in SUFFIXES + UNREAD_SUFFIXES))
        paths = [self.child(folder, candidate) for candidate in candidates]
        placeholder = folder / f".{name}.icloud"
        if os.path.isfile(placeholder):  # noqa: PTH113 (never raises)
            paths.append(placeholder)
        return next((path for path in paths if path and unusable_reason(path)), None)
