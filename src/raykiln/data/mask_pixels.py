"""Reads a mask of any bit depth and any channels as marked and unmarked pixels.

Black is unmarked. The hard part is the dim levels: in a segmenter's output they are the numbers
of objects, and count as marked; in a JPEG or a soft matte they are noise, and count as black.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from raykiln.images import Size, open_image, pending_orientation, turn_upright

_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF", "HEIF")
_NOISE = 32
"""Of 255. Compression leaves black below this."""
_SHARP_FRACTION = 0.75
"""In a map of object numbers, at least this much of the edges runs between two flat regions."""


def read_mask(path: Path, size: Size, orientation: int = 1) -> np.ndarray:
    """bool (H, W): the marked pixels. `orientation` is an EXIF turn that the file itself lacks."""
    with open_image(path, allow_float=True) as file:
        own_orientation = pending_orientation(file)
        marks = Image.fromarray(_marks(file, path))
    upright = turn_upright(turn_upright(marks, own_orientation), orientation)
    return np.array(upright.convert("L").resize(size, Image.Resampling.BOX)) > 127


def _marks(file: Image.Image, path: Path) -> np.ndarray:
    if file.mode.startswith(("I", "F")):
        return _above_black(_deep_levels(np.asarray(file)), lossy=False)
    lossy = file.format in _LOSSY_FORMATS
    rgba = np.asarray(file.convert("RGBA"))
    colour = _brightest_channel(rgba)
    alpha = rgba[..., 3]
    # Alpha that never varies says nothing, unless it is all that there is.
    if alpha.min() == alpha.max() and (alpha.any() or colour.min() < colour.max()):
        return _above_black(colour if colour.any() else _low_bytes(path, colour), lossy)
    opaque = _above_black(alpha, lossy)
    # A cut-out photo has dark pixels too, so colour counts only if it is black and white.
    is_black_and_white = np.unique(colour[opaque]).tolist() == [0, 255]
    return opaque & (colour > 0) if is_black_and_white else opaque


def _brightest_channel(pixels: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def _deep_levels(values: np.ndarray) -> np.ndarray:
    """uint8 from 16-bit, 32-bit or floating-point grey. Nothing above black becomes black."""
    values = np.nan_to_num(values).clip(0, None)
    highest = float(values.max())
    is_fraction = values.dtype.kind == "f" and highest <= 1
    scale = 255 if is_fraction else 255 / max(highest, 255)
    return np.ceil(values * np.float32(scale)).clip(0, 255).astype(np.uint8)


def _low_bytes(path: Path, high_bytes: np.ndarray) -> np.ndarray:
    """Pillow keeps only the high bytes of a 16-bit colour PNG, where 1 and 255 are both black."""
    with open_image(path) as file:
        if not isinstance(file, ImageFile.ImageFile) or file.format != "PNG":
            return high_bytes
        tile = file.tile[0]
        if tile.args not in ("RGB;16B", "RGBA;16B"):
            return high_bytes
        file.tile = [tile._replace(args=f"{file.mode};16L")]
        return _brightest_channel(np.asarray(file))


def _above_black(levels: np.ndarray, lossy: bool) -> np.ndarray:
    counts = np.bincount(levels.ravel(), minlength=256)
    present = np.flatnonzero(counts)
    if present[-1] < _NOISE:
        return levels >= (_NOISE if lossy else 1)
    if len(present) <= 2 and present[0] < _NOISE:
        return levels >= _NOISE
    inner = levels[:-1, :-1]
    is_flat = (inner == levels[1:, :-1]) & (inner == levels[:-1, 1:])
    is_region = 2 * np.bincount(inner[is_flat], minlength=256) > counts
    edges = inner[~is_flat]
    if not lossy and is_region[edges].sum() >= _SHARP_FRACTION * len(edges):
        return levels > 0
    # Soft edges are cut half way up to the dimmest level that fills a region.
    bright_regions = np.flatnonzero(is_region[_NOISE:]) + _NOISE
    return levels > (bright_regions[0] if len(bright_regions) else present[-1]) // 2
