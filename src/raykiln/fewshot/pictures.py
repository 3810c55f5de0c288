"""Images as a learner sees them: decoded and resized once, on the host."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from PIL import Image

from raykiln.fewshot.classes import Classes
from raykiln.fewshot.sources import Source, open_zip, read_source
from raykiln.runtime.progress import Bar
from raykiln.runtime.threads import run_ranges

_SAMPLED_CLASSES = 8
_IMAGES_IN_A_JOB = 32
_OPEN_ZIPS = 16


@dataclass(frozen=True)
class ImageFormat:
    drawings: bool
    """One channel, with the ink bright; or else RGB."""
    size: int

    @property
    def colours(self) -> int:
        return 1 if self.drawings else 3


def choose_image_format(classes: Classes, images: str, size: int | None) -> ImageFormat:
    drawings = images == "drawings"
    if images == "auto":
        samples = (sources[0] for sources in islice(classes.values(), _SAMPLED_CLASSES))
        drawings = all(_is_black_and_white(read_source(source)) for source in samples)
    return ImageFormat(drawings, size or (28 if drawings else 84))


def _is_black_and_white(rgba: np.ndarray) -> bool:
    return bool(np.isin(_on_white(rgba).sum(-1), (0, 3 * 255)).all())


def _on_white(rgba: np.ndarray) -> np.ndarray:
    colour = rgba[..., :3]
    alpha = rgba[..., 3:]
    if alpha.min() == 255:
        return colour
    return 255 - (255 - colour) * (alpha / np.float32(255))


def resize(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    """float32 (height, width), with the antialiased bilinear weights of `jax.image.resize`.

    Pillow has the same weights, and rounds nothing when the pixels are floats.
    """
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def _planes(rgba: np.ndarray, image_format: ImageFormat) -> np.ndarray:
    red, green, blue = planes = list(_on_white(rgba).transpose(2, 0, 1))
    if image_format.drawings:
        planes = [255 - (red.astype(np.float32) + green + blue) / 3]
    return np.rint([resize(plane, image_format.size, image_format.size) for plane in planes])


def load_images(sources: Sequence[Source], image_format: ImageFormat) -> torch.Tensor:
    """uint8 (n, C, size, size)."""
    images = np.empty(
        (len(sources), image_format.colours, image_format.size, image_format.size), np.uint8
    )
    opener = functools.lru_cache(_OPEN_ZIPS)(open_zip)
    with Bar("Reading images") as bar:

        def load(start: int, stop: int) -> None:
            for index in range(start, stop):
                images[index] = _planes(read_source(sources[index], opener), image_format)
            bar.update(stop / len(sources))

        run_ranges(load, len(sources), _IMAGES_IN_A_JOB)
    return torch.from_numpy(images)


@dataclass(frozen=True)
class ClassImages:
    names: list[str]
    counts: np.ndarray
    images: torch.Tensor
    """uint8 (n, C, size, size) on the host, class after class."""

    @classmethod
    def load(cls, classes: Classes, image_format: ImageFormat) -> "ClassImages":
        sources = [source for members in classes.values() for source in members]
        counts = np.array([len(members) for members in classes.values()])
        return cls(list(classes), counts, load_images(sources, image_format))
