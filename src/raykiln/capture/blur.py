"""Which photos of a capture are blurred."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from raykiln.images import read_header, read_image

_JUDGED_SIDE = 640
"""Blur that does not show at this size does little harm, and noise counts for little."""
_COARSE_PIXELS = 4
_ROUNDING_POWER = 0.5
"""What rounding to 8 bits adds to the mean square of a second difference."""
_BLURRED = 0.6
"""Of the median sharpness of the capture."""


def sharpness(photo: Path) -> float:
    """Fine contrast over coarse contrast, in the direction where that is least.

    As a ratio it depends little on exposure and content, and a shake blurs one direction only.
    """
    width, height = read_header(photo).size
    shrink = max(width, height, _JUDGED_SIDE) / _JUDGED_SIDE
    size = max(round(width / shrink), 1), max(round(height / shrink), 1)
    green = read_image(photo, size)[..., 1].astype(np.float32)
    if min(size) <= 2 * _COARSE_PIXELS:
        return 0.0
    return min(
        _contrast(green, down, right)
        / max(_contrast(green, _COARSE_PIXELS * down, _COARSE_PIXELS * right), 1e-3)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    )


def blurred(sharpnesses: Mapping[str, float]) -> list[str]:
    """The names of those that are much less sharp than the rest."""
    least = _BLURRED * np.median(list(sharpnesses.values()))
    return sorted(name for name, value in sharpnesses.items() if value < least)


def _contrast(pixels: np.ndarray, down: int, right: int) -> float:
    """The root mean square of the second difference, between pixels that far apart."""
    height, width = pixels.shape
    margin = _COARSE_PIXELS

    def moved(sign: int) -> np.ndarray:
        rows = slice(margin + sign * down, height - margin + sign * down)
        return pixels[rows, margin + sign * right : width - margin + sign * right]

    power = float(np.mean((moved(-1) + moved(1) - 2 * moved(0)) ** 2))
    return max(power - _ROUNDING_POWER, 0) ** 0.5
