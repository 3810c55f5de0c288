"""What a user hands over, and the images folder that is made from it."""

import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from raykiln.capture.video import extract_frames, is_video
from raykiln.data.formats.finder import Finder, list_folder, list_images
from raykiln.errors import RaykilnError
from raykiln.images import check_image, read_image, read_provenance, write_image
from raykiln.runs.files import replacing
from raykiln.runtime.progress import Bar
from raykiln.runtime.threads import run_parts


@dataclass(frozen=True)
class Capture:
    files: tuple[Path, ...]
    """Photos from one folder, or one video."""

    @property
    def is_video(self) -> bool:
        return is_video(self.files[0])

    def is_in(self, folder: Path) -> bool:
        return self.files[0].parent.resolve() == folder.resolve()

    def fingerprint(self) -> dict[str, int]:
        """Survives a move or a copy."""
        return {path.name: path.stat().st_size for path in self.files}


def find_capture(path: Path) -> Capture | None:
    """A video; a folder's photos, or those in its `images`; or its only video."""
    if not path.is_dir():
        return Capture((path,)) if path.is_file() and is_video(path) else None
    inner = Finder(path).entry("images")
    photos = max(list_images(path), list_images(inner) if inner else [], key=len)
    videos = [entry for entry in list_folder(path) if is_video(entry)]
    files = videos if len(videos) == 1 and len(photos) <= 1 else photos  # one is a thumbnail
    return Capture(tuple(files)) if files else None


def gather_images(capture: Capture, folder: Path, video_frames: int) -> list[list[str]]:
    """Fill `folder` with images that COLMAP reads. Returns their names, grouped by camera."""
    if capture.is_video:
        return [[path.name for path in extract_frames(capture.files[0], folder, video_frames)]]
    stems = Counter(path.stem.casefold() for path in capture.files)
    cameras = defaultdict(list)
    with Bar("Gathering photos") as bar:

        def gather(number: int) -> tuple[object, str]:
            photo = capture.files[number]
            bar.update(number / len(capture.files))
            stem = photo.stem if stems[photo.stem.casefold()] == 1 else photo.name
            return _gather_photo(photo, folder, stem, in_place=capture.is_in(folder))

        for camera, name in run_parts(gather, len(capture.files)):
            cameras[camera].append(name)
    return list(cameras.values())


def _gather_photo(photo: Path, folder: Path, stem: str, in_place: bool) -> tuple[object, str]:
    """Copy it, or convert it to `stem`.jpg. Returns its camera and its new name."""
    plain, camera = read_provenance(photo)
    if plain:
        check_image(photo)
        if not in_place:
            with replacing(folder / photo.name) as partial:
                shutil.copyfile(photo, partial)
        return camera, photo.name
    if in_place:
        raise RaykilnError(f"{photo} must be converted for COLMAP. Give an --out of its own.")
    pixels = read_image(photo)
    opaque = pixels[..., 3].min() == 255
    name = f"{stem}.jpg" if opaque else f"{stem}.png"
    write_image(folder / name, pixels[..., :3] if opaque else pixels)
    return camera, name
