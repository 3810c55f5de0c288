"""What every reader produces. Nothing after the readers knows a file format."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from raykiln.data.mask_pixels import read_mask
from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.placement import IDENTITY, Placement
from raykiln.images import Size, read_image

Split = Literal["train", "val", "test"]

OPAQUE_ENOUGH = 128
"""The least alpha of a pixel that counts as part of the picture."""


@dataclass(frozen=True)
class Frame:
    name: str
    """Unique in its scene, and usable as a file name."""
    camera: Camera
    """Of the size at which the image is used, which may be smaller than the file's."""
    image: Path
    split: Split
    mask: Path | None = None
    """Read it with `kept_pixels`."""
    mask_marks_ignored: bool = False
    """Whether it is the mask's bright parts, not its black ones, that are to be ignored."""
    mask_orientation: int = 1
    """The EXIF turn that the image has and its mask lacks."""
    mask_is_alpha: bool = False
    """Whether what the mask leaves out is empty space, and so is not to be ignored."""
    has_alpha: bool = False
    """Whether the image's file can hold transparency."""
    alpha_is_mask: bool = False
    """Whether the image's transparent pixels are to be ignored, and so are not empty space."""

    @property
    def size(self) -> Size:
        return self.camera.width, self.camera.height

    def inside_mask(self) -> np.ndarray:
        """bool (H, W): False for what the mask file leaves out."""
        if self.mask is None:
            return np.ones((self.camera.height, self.camera.width), bool)
        return read_mask(self.mask, self.size, self.mask_orientation) != self.mask_marks_ignored

    def kept_pixels(self) -> np.ndarray:
        """bool (H, W): False for what the mask, or the alpha that stands for one, leaves out."""
        kept = self.inside_mask()
        if self.alpha_is_mask:
            kept &= read_image(self.image, self.size)[..., 3] >= OPAQUE_ENOUGH
        return kept


@dataclass(frozen=True, eq=False)
class Scene:
    root: Path
    format: str
    frames: tuple[Frame, ...]
    bounds: Bounds
    """From the cameras and points alone. Training tightens it where images have alpha."""
    up: Vector
    near: float = 0.0
    """Nothing is closer to a camera than this, in world units."""
    background: Vector | None = None
    """The plain colour behind the subject in images that have no alpha, if there is one."""
    points: np.ndarray | None = None
    """(N, 3) sparse points on the surfaces, if the format has them."""
    skipped: tuple[str, ...] = ()
    """Listed frames that could not be used."""
    assumptions: tuple[str, ...] = ()
    """What the reader had to assume, in words for the user."""

    file: Path | None = None
    """The file of poses or the COLMAP model, if that was named in place of the folder."""
    sightings: np.ndarray | None = None
    """int32 (M, 2): the index of a frame, and of a point that it saw. The line between the two is
    empty space. Points with a large reprojection error are left out. Only COLMAP models tell."""
    unusable: tuple[str, ...] = ()
    """For each skipped frame whose file is there, why it cannot be used."""
    placement: Placement = IDENTITY
    """Where the space of all the geometry above lies in the data set's world."""

    @property
    def location(self) -> str:
        """The absolute path from which the same scene is read again."""
        return str((self.file or self.root).resolve())

    def split(self, name: str) -> list[Frame]:
        return [frame for frame in self.frames if frame.split == name]

    def placed(self, placement: Placement) -> Self:
        """A scene as it was read, in the model space that `placement` describes."""
        if placement.is_identity:
            return self
        frames = tuple(
            dataclasses.replace(frame, camera=placement.camera_to_model(frame.camera))
            for frame in self.frames
        )
        return dataclasses.replace(
            self,
            frames=frames,
            bounds=placement.bounds_to_model(self.bounds),
            near=self.near / placement.unit,
            points=None if self.points is None else placement.to_model(self.points),
            placement=placement,
        )

    def training_sightings(self) -> tuple[np.ndarray, np.ndarray]:
        """Indices (M,) into `split("train")`, and the float64 world point (M, 3) that each saw.

        M is 0 where the format does not tell.
        """
        if self.sightings is None or self.points is None:
            return np.empty(0, np.int64), np.empty((0, 3))
        is_training = np.array([frame.split == "train" for frame in self.frames])
        frames, points = self.sightings[is_training[self.sightings[:, 0]]].T
        return (np.cumsum(is_training) - 1)[frames], self.points[points]
