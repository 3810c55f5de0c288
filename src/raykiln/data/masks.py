"""Finds a photo's mask under the names, and in the places, that other tools use."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from raykiln.data.formats.finder import Finder, folded, why_not_a_folder
from raykiln.images import is_image

_MASK_FOLDER = re.compile(r"(?:(?P<photos>.+)[_-]|_)?masks?(?:_(?P<factor>[1-9]\d?))?")
"""masks, mask, masks_2; and images_masks, beside the folder images."""
_MASK_STEM = re.compile(r"(?P<before>.+)[._-]mask|(?:dynamic_)?mask[_-](?P<after>.+)")
"""0.jpg.mask (RealityScan), 0_mask (Metashape), mask_0, and dynamic_mask_0 (instant-ngp)."""
_SPEAKS_OF_MASKS = re.compile(r"(?:.*[^a-z])?masks?(?:[^a-z].*)?")
"""sky_masks, fg_mask or masks.zip. The name does not tell which parts are to be ignored."""
_FOR_ALL = "mask"
"""In a folder of masks, the stem of one for every photo, as nerfstudio writes for a crop."""
PHOTO_FOLDERS = ("images", "image", "photos", "frames", "input", "rgb")


class Mask(NamedTuple):
    path: Path
    marks_ignored: bool = False
    """Whether it is the marked parts, not the black ones, that are to be ignored."""


MaskIndex = dict[str, Mask]
"""The masks of one folder, by the folded name or stem of the photo that each is for."""


def is_mask_name(path: Path) -> bool:
    """Whether the name alone says that this is a mask."""
    return bool(_MASK_STEM.fullmatch(folded(path.stem)))


def without_masks(paths: Sequence[Path]) -> list[Path]:
    """Leaves out each file that is named as the mask of another one in its folder."""
    photos = {(path.parent, folded(name)) for path in paths for name in (path.name, path.stem)}
    return [path for path in paths if (path.parent, _photo_named_by(path)) not in photos]


class MaskFinder:
    """Each folder is indexed once, so that finding N masks takes time linear in N."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._indices: dict[Path, list[MaskIndex]] = {}
        self.folders: list[Path] = []
        """The folders of masks that were come across, whether or not a mask in them was used."""
        self._passed_over: list[Path] = []

    def find(self, photo: Path) -> Mask | None:
        if photo.parent not in self._indices:
            self._indices[photo.parent] = self._indices_for(photo.parent)
        indices = self._indices[photo.parent]
        own = (index.get(folded(name)) for index in indices for name in (photo.name, photo.stem))
        shared = (index.get(_FOR_ALL) for index in indices)
        return next(filter(None, itertools.chain(own, shared)), None)

    def describe_passed_over(self) -> str | None:
        """A note on what seemed to hold masks, but has no name that `find` knows."""
        if not self._passed_over:
            return None
        path = self._passed_over[0]
        return why_not_a_folder(path) or (
            f"{path} is not used. If its masks are black where the photos are to be ignored, "
            "rename it to masks."
        )

    def _indices_for(self, photo_folder: Path) -> list[MaskIndex]:
        """In order of preference: folders of masks, the nearest first; then the photos' own."""
        indices = []
        for holder, below in self._holders(photo_folder):
            for mask_folder in self._mask_folders(holder, below):
                if mask_folder not in self.folders:
                    self.folders.append(mask_folder)
                # For images/left/0.jpg: masks/images/left, masks/left, then masks itself.
                for start in range(len(below) + 1):
                    if folder := self._finder.entry(*below[start:], under=mask_folder):
                        indices.append(_index(self._finder.entries(folder), all_are_masks=True))
        return [*indices, _index(self._finder.entries(photo_folder), all_are_masks=False)]

    def _holders(self, photo_folder: Path) -> list[tuple[Path, tuple[str, ...]]]:
        """The folders that may hold a folder of masks, each with its path down to the photos."""
        root = self._finder.root
        if not photo_folder.is_relative_to(root):
            below = (photo_folder.name,)
            return [(photo_folder.parent, below), (root, below)]
        parts = photo_folder.relative_to(root).parts
        holders = [(root.joinpath(*parts[:n]), parts[n:]) for n in range(len(parts), -1, -1)]
        outer = root.absolute()
        if folded(outer.name) in PHOTO_FOLDERS:
            holders.append((outer.parent, (outer.name, *parts)))
        return holders

    def _mask_folders(self, holder: Path, below: tuple[str, ...]) -> list[Path]:
        """The full-size masks come first."""
        found = []
        for path in self._finder.entries(holder):
            match = _MASK_FOLDER.fullmatch(folded(path.name))
            if match and match["photos"] in (None, *map(folded, below[:1])) and path.is_dir():
                found.append((int(match["factor"] or 1), path))
            elif _may_hold_masks(path) and path.name not in below[:1]:
                self._passed_over.append(path)
        return [path for _, path in sorted(found)]


def _may_hold_masks(path: Path) -> bool:
    if is_image(path) or not _SPEAKS_OF_MASKS.fullmatch(folded(path.name)):
        return False
    return path.is_dir() or why_not_a_folder(path) is not None


def _photo_named_by(path: Path) -> str | None:
    match = _MASK_STEM.fullmatch(folded(path.stem))
    return (match["before"] or match["after"]) if match else None


def _index(paths: list[Path], all_are_masks: bool) -> MaskIndex:
    # A PNG goes before a lossy copy of it.
    images = sorted(filter(is_image, paths), key=lambda path: path.suffix.lower() != ".png")
    index: MaskIndex = {}
    if all_are_masks:
        for path in images:
            index.setdefault(folded(path.stem), Mask(path))
    for path in images:
        if photo := _photo_named_by(path):
            is_dynamic = folded(path.stem).startswith("dynamic_mask")
            index.setdefault(photo, Mask(path, is_dynamic))
    # The mask 0.jpg.png still belongs to its photo after that was converted to 0.webp.
    for name, mask in list(index.items()):
        if is_image(Path(name)):
            index.setdefault(Path(name).stem, mask)
    return index
