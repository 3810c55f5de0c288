"""Rendered frames as numbered PNGs, with their depth if asked."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from raykiln.geometry.bounds import Vector
from raykiln.images import write_image
from raykiln.protocols import Picture
from raykiln.runs.files import replacing
from raykiln.runtime.progress import warn


def to_rgba(picture: Picture) -> np.ndarray:
    """uint8 (H, W, 4), with straight alpha."""
    opacity = picture.opacity[..., None]
    planes = np.concatenate([picture.colour / np.maximum(opacity, 1e-6), opacity], axis=-1)
    return np.rint(255 * planes.clip(0, 1)).astype(np.uint8)


class DepthWriter:
    """Writes exact arrays, and pictures on one scale so that a sequence does not flicker."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._nearest = 0.0

    def write(self, name: str, picture: Picture) -> None:
        hit = (picture.opacity >= 0.5) & (picture.depth > 0)
        depth = np.where(hit, picture.depth, np.float32(0))
        with replacing(self._folder / f"{name}.npy") as partial:
            np.save(partial, depth)
        if hit.any() and not self._nearest:
            self._nearest = 0.85 * float(np.percentile(depth[hit], 1))
        nearness = np.divide(self._nearest, depth, out=np.zeros_like(depth), where=hit).clip(max=1)
        write_image(self._folder / f"{name}.png", np.rint(255 * nearness).astype(np.uint8))


def write_stills(
    folder: Path, pictures: Iterable[Picture], count: int, background: Vector | None, depth: bool
) -> None:
    """With no background, the PNGs have transparency."""
    names = [f"{number:0{max(len(str(count - 1)), 4)}}" for number in range(count)]
    depths = DepthWriter(folder / "depth")
    for name, picture in zip(names, pictures, strict=True):
        pixels = picture.to_uint8(background) if background else to_rgba(picture)
        write_image(folder / f"{name}.png", pixels)
        if depth:
            depths.write(name, picture)
    if older := {path.stem for path in folder.glob("[0-9]*.png")}.difference(names):
        warn(f"{folder} also holds {len(older)} older frames, from {min(older)}.png on.")
