"""What every reader produces. Nothing after the readers knows a file format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera

Split = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Frame:
    name: str
    """Unique in its scene."""
    camera: Camera
    """Of the size at which the image is used, which may be smaller than the file's."""
    image: Path
    split: Split
    mask: Path | None = None


@dataclass(frozen=True, eq=False)
class Scene:
    root: Path
    format: str
    frames: tuple[Frame, ...]
    bounds: Bounds
    """From the cameras and points alone. Training tightens it where images have alpha."""
    up: Vector
    background: Vector | None = None
    """The plain colour behind the subject in images that have no alpha, if there is one."""
    points: np.ndarray | None = None
    """(N, 3) sparse points on the surfaces, if the format has them."""
    skipped: tuple[str, ...] = ()
    """Listed frames that could not be used."""
    assumptions: tuple[str, ...] = ()
    """What the reader had to assume, in words for the user."""

    def split(self, name: str) -> list[Frame]:
        return [frame for frame in self.frames if frame.split == name]
