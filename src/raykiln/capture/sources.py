"""What a user hands over: photos or videos, however they are arranged."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from raykiln.capture.video import is_video
from raykiln.data.formats.finder import Finder, list_folder
from raykiln.data.masks import PHOTO_FOLDERS, Mask, MaskFinder, without_masks
from raykiln.errors import RaykilnError
from raykiln.images import is_image, unusable_reason
from raykiln.settings.poses import MAX_PHOTOS, MIN_PHOTOS

_DERIVED_FOLDER = re.compile(
    r"(.*[_-])?(masks?|depths?|normals?|thumbs|thumbnails?|previews?)(_\d+)?|images_\d+"
    r"|__macosx|@eadir",
    re.IGNORECASE,
)
_OUR_RESULTS = ("poses.json", "checkpoint.safetensors", ".poses.partial", "scores.json")
_MAX_DEPTH = 4
_MAX_FOLDERS = MAX_PHOTOS


@dataclass(frozen=True)
class Capture:
    folder: Path
    """The innermost one that holds all the files."""
    files: tuple[Path, ...]
    """Photos, or videos."""
    masks: Mapping[Path, Mask] = field(default_factory=dict)
    """By photo."""
    notes: tuple[str, ...] = ()
    """What else is there and is not used."""

    @property
    def is_video(self) -> bool:
        return is_video(self.files[0])

    def name(self, file: Path) -> str:
        return file.relative_to(self.folder).as_posix()

    def is_in(self, folder: Path) -> bool:
        """Whether these are the photos of `folder` itself, not those of a subfolder."""
        return not self.is_video and self.folder.resolve() == folder.resolve()

    def fingerprint(self) -> dict[str, int]:
        """Survives a move or a copy."""
        return {self.name(file): file.stat().st_size for file in self.files}

    def mask_fingerprint(self) -> dict[str, int]:
        return {self.name(photo): mask.path.stat().st_size for photo, mask in self.masks.items()}


def find_capture(path: Path) -> Capture | None:
    """A video, or the photos or videos in a folder. None if there is nothing of the kind."""
    if not path.is_dir():
        return Capture(path.parent, (path,)) if path.is_file() and is_video(path) else None
    finder = Finder(path)
    everything = _files_under(path)
    for candidates in _places(finder, everything):
        # Photos go first, since a phone keeps a short video beside each live photo.
        if len(photos := _photos(candidates)) >= MIN_PHOTOS:
            return _photo_capture(photos, everything, finder)
        if videos := [file for file in candidates if is_video(file) and file.is_file()]:
            return Capture(_common_folder(videos), tuple(videos))
    if unusable := _unusable(everything, []):
        raise RaykilnError(unusable)
    photos = _photos(everything)
    return Capture(_common_folder(photos), tuple(photos)) if photos else None


def _places(finder: Finder, everything: list[Path]) -> Iterator[list[Path]]:
    """The files of each place where the capture may be, the likeliest first."""
    own = list_folder(finder.root)
    if images := finder.entry("images"):
        yield max(own, list_folder(images), key=lambda files: len(_photos(files)))
    yield own
    for folder in filter(None, map(finder.entry, PHOTO_FOLDERS)):
        yield _files_under(folder)
    yield everything


def _photo_capture(photos: list[Path], everything: list[Path], finder: Finder) -> Capture:
    mask_finder = MaskFinder(finder)
    masks = {photo: mask for photo in photos if (mask := mask_finder.find(photo))}
    folders = {photo.parent for photo in photos}
    notes = [_unusable([file for file in everything if file.parent in folders], photos)]
    if others := [photo for photo in _photos(everything) if photo.parent not in folders]:
        notes.append(f"{len(others)} images in other folders are not used, such as {others[0]}.")
    stems = {photo.stem for photo in photos}
    if videos := [file for file in everything if is_video(file) and file.stem not in stems]:
        notes.append(f"The photos are used, and not {videos[0]}. To use a video, give its path.")
    if mask_finder.folders and not masks:
        notes.append(f"No mask in {mask_finder.folders[0]} is named after a photo.")
    if not masks:
        notes.append(mask_finder.describe_passed_over())
    return Capture(_common_folder(photos), tuple(photos), masks, tuple(filter(None, notes)))


def _photos(files: list[Path]) -> list[Path]:
    return without_masks([file for file in files if is_image(file) and file.is_file()])


def _unusable(files: list[Path], photos: list[Path]) -> str | None:
    """Why some pictures cannot be read. A raw file beside its own JPEG is not missed."""
    used = {photo.with_suffix("") for photo in photos}
    lost = [file for file in files if file.with_suffix("") not in used]
    reasons = list(filter(None, map(unusable_reason, lost)))
    if len(reasons) > 1:
        return f"{reasons[0]} In all, {len(reasons)} files cannot be used."
    return reasons[0] if reasons else None


def _files_under(root: Path) -> list[Path]:
    """Less those in folders of masks, depths or thumbnails, and in folders that raykiln wrote."""
    files = []
    folders = [root]
    seen = {root.resolve()}
    for folder in folders:
        entries = list_folder(folder)
        files += [*entries, *folder.glob(".*.icloud")]
        if len(folder.relative_to(root).parts) == _MAX_DEPTH:
            continue
        for entry in entries:
            # A link may lead back to a folder that was seen.
            if _may_hold_photos(entry) and entry.resolve() not in seen and len(seen) < _MAX_FOLDERS:
                seen.add(entry.resolve())
                folders.append(entry)
    return sorted(files)


def _may_hold_photos(path: Path) -> bool:
    return (
        path.is_dir()
        and os.access(path, os.R_OK | os.X_OK)
        and not _DERIVED_FOLDER.fullmatch(path.name)
        and not any((path / name).exists() for name in _OUR_RESULTS)
    )


def _common_folder(files: list[Path]) -> Path:
    return Path(os.path.commonpath([file.parent for file in files]))
