"""From the path that a user gives to a data set's folder and format."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from raykiln.data.formats import colmap, idr, llff, mipnerf, nsvf, transforms
from raykiln.data.formats.finder import ARCHIVE_SUFFIXES, Finder, list_images, why_not_a_folder
from raykiln.data.formats.listing import Listing
from raykiln.errors import RaykilnError


class Format(NamedTuple):
    marker: str
    """What a folder of this format holds, for messages."""
    find: Callable[[Finder], Path | None]
    read: Callable[[Path, Finder], Listing]


FORMATS = {
    "blender": Format("transforms_train.json", transforms.find_blender, transforms.read_blender),
    "transforms": Format("transforms.json", transforms.find_transforms, transforms.read_transforms),
    "colmap": Format("sparse/0", colmap.find_colmap, colmap.read_colmap),
    "llff": Format("poses_bounds.npy", llff.find_llff, llff.read_llff),
    "nsvf": Format("pose/ with intrinsics.txt", nsvf.find_nsvf, nsvf.read_nsvf),
    "idr": Format("cameras_sphere.npz", idr.find_idr, idr.read_idr),
    "mipnerf": Format('metadata.json with "cam2world"', mipnerf.find_mipnerf, mipnerf.read_mipnerf),
}
"""In order of preference, for a folder that holds more than one."""

_FORMAT_OF_SUFFIX = {".json": "transforms", ".npy": "llff", ".npz": "idr"}
_LIKE_TRANSFORMS = re.compile(r"transform.*\.json", re.IGNORECASE)
_MAX_SUBFOLDERS = 64


class Location(NamedTuple):
    finder: Finder
    format: str
    source: Path
    """The file or folder from which the format's reader starts."""
    notes: list[str]
    named: Path | None = None
    """What the user gave in place of the folder, where it chose the source."""


def formats_in(finder: Finder) -> dict[str, Path]:
    """The formats that a folder holds, each with the file or folder that shows it."""
    return {name: source for name, format in FORMATS.items() if (source := format.find(finder))}


def is_data_set(path: Path) -> bool:
    """Whether `path` has poses, as against bare photos, a video, or nothing of use."""
    if not path.is_dir():
        return path.suffix.lower() in _FORMAT_OF_SUFFIX or colmap.is_model_file(path)
    return bool(formats_in(Finder(path)) or _data_sets_within(path))


def locate(path: Path, wanted: str) -> Location:
    """`wanted` is a format's name, or auto."""
    if not path.exists():
        cause = "is a link to nothing" if path.is_symlink() else "does not exist"
        raise RaykilnError(f"{path} {cause}.")
    if colmap.is_model_file(path):
        path = path.parent
    if not path.is_dir():
        return _choose(path, Finder(path.parent), _format_of_file(path), wanted)
    finder = Finder(path)
    found = formats_in(finder)
    if list(found) == ["colmap"] and (root := colmap.data_set_around(finder)):
        return _choose(path, Finder(root), found, wanted)
    if found:
        return _choose(path, finder, found, wanted)._replace(named=None)
    within = _data_sets_within(path)
    if len(within) > 1:
        names = ", ".join(folder.name for folder in within[:8])
        raise RaykilnError(f"{path} holds {len(within)} data sets ({names}). Name one of them.")
    if within:
        location = locate(within[0], wanted)
        return location._replace(notes=[f"The data set is in {within[0]}.", *location.notes])
    return _choose(path, finder, {}, wanted)


def _format_of_file(path: Path) -> dict[str, Path]:
    name = _FORMAT_OF_SUFFIX.get(path.suffix.lower())
    if name is None:
        advice = "Unpack it first." if path.suffix.lower() in ARCHIVE_SUFFIXES else ""
        raise RaykilnError(
            f"{path} is not a data set's folder or a file of poses. "
            + (advice or "For a video, `raykiln poses` makes a data set.")
        )
    if name == "transforms" and path == transforms.find_blender(Finder(path.parent)):
        name = "blender"
    elif path.name.lower() == "metadata.json":
        name = "mipnerf"
    return {name: path}


def _data_sets_within(path: Path) -> list[Path]:
    """Unpacking an archive often leaves the data set one folder down."""
    finder = Finder(path)
    if list_images(path) or finder.numbered_folders():  # bare photos, whatever else is there
        return []
    return [
        folder for folder in finder.subfolders(path)[:_MAX_SUBFOLDERS] if formats_in(Finder(folder))
    ]


def _advice_on(finder: Finder) -> Iterator[str]:
    """For a folder in which no format was found."""
    entries = finder.entries(finder.root)
    if misnamed := [path for path in entries if _LIKE_TRANSFORMS.search(path.name)]:
        yield f"If {misnamed[0].name} holds the poses, rename it to transforms.json."
    elif cause := next(filter(None, map(why_not_a_folder, entries)), None):
        yield cause
    elif sparse := finder.entry("sparse"):
        yield f"{sparse} is there, but it holds no cameras.bin or cameras.txt."
    if list_images(finder.root) or finder.numbered_folders():
        yield "`raykiln poses` finds the poses of bare photos."


def _choose(path: Path, finder: Finder, found: dict[str, Path], wanted: str) -> Location:
    if wanted in found:
        return Location(finder, wanted, found[wanted], [], path)
    if wanted != "auto":
        holds = f" It holds: {', '.join(found)}." if found else ""
        raise RaykilnError(f"{path} has no {FORMATS[wanted].marker}, for --format {wanted}.{holds}")
    if not found:
        markers = ", ".join(format.marker for format in FORMATS.values())
        verdict = f"{path} is not a data set: it has none of {markers}."
        raise RaykilnError(" ".join([verdict, *_advice_on(finder)]))
    name, *others = found
    notes = [f"Read as {name}. The folder also holds {' and '.join(others)}: see --format."]
    return Location(finder, name, found[name], notes if others else [], path)
