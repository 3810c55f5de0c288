"""Finding image files in folders and zips. A zip counts as a folder of its own name."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.images import is_image, read_image

MAX_MEMBER_BYTES = 256_000_000

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Source:
    file: Path
    member: str | None = None
    """The image's name inside `file`, if that is a zip."""

    def __str__(self) -> str:
        return f"{self.file}/{self.member}" if self.member else str(self.file)


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise RaykilnError(f"{path} is damaged or is not a zip: {error}.") from error


def find_images(root: Path) -> Iterator[tuple[Parts, Source]]:
    """Each image in a folder or a zip, with the names that lead to it from there."""
    if not root.exists():
        raise RaykilnError(f"{root} does not exist.")
    return _in_folder(root, (), ()) if root.is_dir() else _in_zip(root)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _in_folder(
    folder: Path, parts: Parts, above: tuple[Path, ...]
) -> Iterator[tuple[Parts, Source]]:
    if (real := folder.resolve()) in above:  # a link to a folder that holds it
        return
    for path in sorted(folder.iterdir()):
        if _is_clutter(path.name):
            continue
        if path.is_dir():
            yield from _in_folder(path, (*parts, path.name), (*above, real))
        elif is_image(path):
            yield (*parts, path.name), Source(path)
        elif path.suffix.lower() == ".zip" and not path.with_suffix("").is_dir():  # not unpacked
            for inside, source in _in_zip(path):
                yield (*parts, path.stem, *inside[inside[0] == path.stem :]), source


def _in_zip(path: Path) -> Iterator[tuple[Parts, Source]]:
    with open_zip(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    for name in names:
        parts = PurePosixPath(name.replace("\\", "/")).parts
        if parts and is_image(Path(parts[-1])) and not any(map(_is_clutter, parts)):
            yield parts, Source(path, name)


class _Unzipped(io.BytesIO):
    """Stands in for a path: Pillow reads it as a file, and messages print its name."""

    def __init__(self, content: bytes, source: Source) -> None:
        super().__init__(content)
        self._name = str(source)
        self.suffix = Path(self._name).suffix

    def __str__(self) -> str:
        return self._name


def read_source(source: Source, opener: Callable[[Path], zipfile.ZipFile] = open_zip) -> np.ndarray:
    """uint8 (H, W, 4). To read many, pass an `opener` that keeps zips open."""
    if source.member is None:
        return read_image(source.file)
    archive = opener(source.file)
    if archive.getinfo(source.member).file_size > MAX_MEMBER_BYTES:
        raise RaykilnError(f"{source} is over the limit of {MAX_MEMBER_BYTES // 10**6} MB.")
    try:
        with archive.open(source.member) as file:
            content = file.read(MAX_MEMBER_BYTES)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
        locked = archive.getinfo(source.member).flag_bits & 1
        cause = "the zip needs a password" if locked else error
        raise RaykilnError(f"Cannot read the image {source}: {cause}.") from error
    return read_image(cast(Path, _Unzipped(content, source)))
