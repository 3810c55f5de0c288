"""Which copy of the images to read, and at what size."""

from collections import Counter
from pathlib import Path

from raykiln.data.formats.listing import View, format_size
from raykiln.images import Header, Size, read_header

LARGE_PIXELS = 2_500_000
"""Photos over this are halved until they fit. Full HD video does."""


def best_version(views: list[View]) -> int:
    """Which copy to go by: 1 if any full-size photo is there; else N for the fullest images_N."""
    counts = Counter(factor for view in views for factor in view.images)
    return 1 if counts[1] else min(counts, key=lambda n: (-counts[n], n), default=1)


def same_shape(first: Size, second: Size) -> bool:
    """Whether one is the other resized, allowing for a pixel of rounding."""
    (width, height), (big_width, big_height) = sorted((first, second))
    misfit = abs(width * big_height - height * big_width)
    return misfit <= max(big_width, big_height, 0.005 * width * big_height)


def choose_images(
    views: list[View], version: int, headers: list[Header], downscale: float | None
) -> tuple[list[tuple[Path, Size]], list[str]]:
    """Each view's file and the size to use it at. Also returns what was assumed.

    `headers` are those of `version`. `downscale` counts from the full-size photos.
    """
    assumptions = []
    largest = max((header.size for header in headers), key=lambda size: size[0] * size[1])
    if version > 1:
        assumptions.append(f"The full-size photos are not all there, so images_{version} is used.")
    shrink = _default_shrink(largest) if downscale is None else max(downscale / version, 1)
    factor = shrink * version
    if downscale is None and shrink > 1:
        assumptions.append(
            f"The photos are very large, so {format_size(largest)} is shrunk to "
            f"{format_size(_shrunk(largest, shrink))} (--downscale {factor:g}). "
            "--downscale 1 keeps them whole."
        )
    sizes = [_shrunk(header.size, shrink) for header in headers]
    offered = {n for view in views for n in view.images if version < n and factor % n == 0}
    for copy in sorted(offered, reverse=True):
        if (copy_sizes := _sizes_of_copy(views, copy, headers, copy / version)) is not None:
            paths = [view.images[copy] for view in views]
            used_sizes = copy_sizes if copy == factor else sizes
            return list(zip(paths, used_sizes, strict=True)), assumptions
        assumptions.append(f"images_{copy} is not a complete copy of the photos, so is not used.")
    paths = [view.images[version] for view in views]
    return list(zip(paths, sizes, strict=True)), assumptions


def _default_shrink(size: Size) -> float:
    shrink = 1
    while size[0] * size[1] > LARGE_PIXELS * shrink**2:
        shrink *= 2
    return shrink


def _shrunk(size: Size, shrink: float) -> Size:
    return max(round(size[0] / shrink), 1), max(round(size[1] / shrink), 1)


def _sizes_of_copy(
    views: list[View], copy: int, headers: list[Header], shrink: float
) -> list[Size] | None:
    """None unless images_N has every photo, turned the same way, at the size that N says."""
    if not all(copy in view.images for view in views):
        return None
    sizes = []
    for view, original in zip(views, headers, strict=True):
        small = read_header(view.images[copy])
        expected = _shrunk(original.size, shrink)
        misfit = max(abs(small.size[0] - expected[0]), abs(small.size[1] - expected[1]))
        if misfit > 1 or small.orientation != original.orientation:
            return None
        sizes.append(small.size)
    return sizes
