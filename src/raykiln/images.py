"""Decoding, resizing and writing images, always on the host."""

from pathlib import Path

import numpy as np
from PIL import Image

from raykiln.errors import RaykilnError
from raykiln.runs.files import replacing


def read_image(path: Path, size: tuple[int, int] | None = None) -> np.ndarray:
    """uint8 (H, W, 4) with straight alpha, resized to `size` (width, height) if given."""
    try:
        with Image.open(path) as file:
            image = file.convert("RGBA")
    except (OSError, SyntaxError, ValueError) as error:
        raise RaykilnError(f"Cannot read the image {path}: {error}.") from error
    if size and size != image.size:
        image = image.resize(size, Image.Resampling.BOX)
    return np.array(image)


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write uint8 (H, W), (H, W, 3) or (H, W, 4), in the format that the suffix names."""
    with replacing(path) as partial:
        Image.fromarray(pixels).save(partial, compress_level=1)
