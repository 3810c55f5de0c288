"""Makes images that COLMAP reads, and their masks, of a capture."""

import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from raykiln.capture.blur import blurred, sharpness
from raykiln.capture.progress import GATHERING, PICKING, Listener
from raykiln.capture.sources import Capture
from raykiln.capture.video import count_frames, extract_frames
from raykiln.data.frames import mask_orientation
from raykiln.data.mask_pixels import read_mask
from raykiln.data.masks import Mask
from raykiln.errors import RaykilnError
from raykiln.images import (
    check_image,
    read_header,
    read_image,
    read_provenance,
    write_image,
)
from raykiln.runs.files import replacing
from raykiln.runtime.threads import run_parts

_QUARTER_TURNS_TO_STORED = {1: 0, 3: 2, 6: 1, 8: 3}
"""Anticlockwise, by EXIF orientation."""


@dataclass(frozen=True)
class Targets:
    images: Path
    masks: Path | None
    """For the data set. None where it has the user's own masks, beside the user's own images."""
    feature_masks: Path
    """For COLMAP. They also hide what is transparent."""


@dataclass(frozen=True)
class Gathered:
    cameras: list[list[str]]
    """The images' names, grouped by the camera that took them."""
    blurred: list[str]


def gather(capture: Capture, targets: Targets, video_frames: int, progress: Listener) -> Gathered:
    if capture.is_video:
        cameras = _gather_frames(capture, targets.images, video_frames, progress)
    else:
        cameras = _gather_photos(capture, targets, progress)
    names = [name for group in cameras for name in group]
    return Gathered(cameras, blurred_images(targets.images, names))


def blurred_images(folder: Path, names: list[str]) -> list[str]:
    values = run_parts(lambda number: sharpness(folder / names[number]), len(names))
    return blurred(dict(zip(names, values, strict=True)))


def _gather_frames(
    capture: Capture, images: Path, count: int, progress: Listener
) -> list[list[str]]:
    """Several videos share `count` by their lengths, and each gets a folder."""
    lengths = [count_frames(video) for video in capture.files]
    cameras: list[list[str]] = []

    def tell(done: float) -> None:
        current = len(cameras)
        progress((sum(lengths[:current]) + done * lengths[current]) / sum(lengths), PICKING)

    for video, length in zip(capture.files, lengths, strict=True):
        folder = images / capture.name(video) if len(lengths) > 1 else images
        frames = extract_frames(video, folder, max(round(count * length / sum(lengths)), 1), tell)
        cameras.append([frame.relative_to(images).as_posix() for frame in frames])
    return cameras


def _gather_photos(capture: Capture, targets: Targets, progress: Listener) -> list[list[str]]:
    names = [PurePosixPath(capture.name(photo)) for photo in capture.files]
    stems = [str(name.with_suffix("")) for name in names]
    uses = Counter(stem.casefold() for stem in stems)
    in_place = capture.is_in(targets.images)

    def gather_one(number: int) -> tuple[object, str]:
        progress(number / len(names), GATHERING)
        photo = capture.files[number]
        name = str(names[number])
        plain, camera = read_provenance(photo)
        if plain:
            check_image(photo)
            if not in_place:
                with replacing(targets.images / name) as partial:
                    shutil.copyfile(photo, partial)
        elif in_place:
            raise RaykilnError(f"{photo} must be converted for COLMAP. Give an --out of its own.")
        else:
            stem = stems[number]
            name = _convert(photo, targets.images, stem if uses[stem.casefold()] == 1 else name)
        _write_masks(photo, capture.masks.get(photo), name, targets)
        return camera, name

    cameras = defaultdict(list)
    for camera, name in run_parts(gather_one, len(names)):
        cameras[camera].append(name)
    return list(cameras.values())


def _convert(photo: Path, folder: Path, stem: str) -> str:
    """Write it upright, as a JPEG or, if it has transparency, a PNG. Returns its new name."""
    pixels = read_image(photo)
    opaque = pixels[..., 3].min() == 255
    name = f"{stem}.jpg" if opaque else f"{stem}.png"
    write_image(folder / name, pixels[..., :3] if opaque else pixels)
    return name


def _write_masks(photo: Path, mask: Mask | None, name: str, targets: Targets) -> None:
    """As COLMAP has them: NAME.png, black where ignored, and lying as the stored pixels do."""
    image = read_header(targets.images / name)

    def write(folder: Path, kept: np.ndarray) -> None:
        stored = np.rot90(kept, _QUARTER_TURNS_TO_STORED[image.orientation])
        write_image(folder / f"{name}.png", stored * np.uint8(255))

    kept = _read_kept(mask, photo) if mask else None
    if kept is not None and targets.masks:
        write(targets.masks, kept)
    if image.has_alpha:
        opaque = read_image(targets.images / name)[..., 3] > 127
        kept = opaque if kept is None else kept & opaque
    if kept is not None and not kept.all():
        write(targets.feature_masks, kept)


def _read_kept(mask: Mask, photo: Path) -> np.ndarray:
    """bool (H, W), upright: the pixels of the photo that are to be used."""
    header = read_header(photo)
    orientation = mask_orientation(mask.path, header, header.orientation)
    return read_mask(mask.path, header.size, orientation) != mask.marks_ignored
