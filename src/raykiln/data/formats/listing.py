"""What a format's files say, before any image has been opened."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from raykiln.data.scene import Split
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.lenses import Lens
from raykiln.images import Size

MAX_SIDE = 65_535
SUPPORTED_LENSES = "Pinhole, radial, OpenCV, rational OpenCV and OpenCV fisheye lenses are."
_MAX_INTRINSIC = 1e8


@dataclass(frozen=True)
class Intrinsics:
    """In pixels of an image of `size`. None stands for what the file leaves out."""

    source: str
    """Where they were read, for messages."""
    size: Size | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    fov_x: float | None = None
    fov_y: float | None = None
    """Radians. Used for an axis that has no focal length."""
    lens: Lens = field(default_factory=Lens)

    def __post_init__(self) -> None:
        numbers = self.fx, self.fy, self.cx, self.cy, *self.lens.coefficients
        if not all(abs(value) < _MAX_INTRINSIC for value in numbers if value is not None):
            raise RaykilnError(f"{self.source}: an intrinsic is not finite, or is absurd.")
        if self.size and not all(1 <= side <= MAX_SIDE for side in self.size):
            raise RaykilnError(
                f"{self.source}: the size is {format_size(self.size)}, "
                f"but each side must be from 1 to {MAX_SIDE}."
            )
        if any(focal is not None and focal < 1 for focal in (self.fx, self.fy)):
            raise RaykilnError(f"{self.source}: the focal length must be in pixels, 1 or more.")
        widest = 2 * math.pi if self.lens.fisheye else math.pi
        if any(fov is not None and not 1e-9 < fov < widest for fov in (self.fov_x, self.fov_y)):
            raise RaykilnError(
                f"{self.source}: the field of view must be between 0 and "
                f"{math.degrees(widest):.0f}°. (camera_angle_x is in radians.)"
            )

    @property
    def has_focal_length(self) -> bool:
        return bool(self.fx or self.fy or self.fov_x or self.fov_y)

    def camera(self, world_from_camera: np.ndarray, default_size: Size) -> Camera:
        width, height = self.size or default_size
        fx = self.fx or self._focal_length(self.fov_x, width)
        fy = self.fy or self._focal_length(self.fov_y, height)
        cx = width / 2 if self.cx is None else self.cx
        cy = height / 2 if self.cy is None else self.cy
        return Camera(world_from_camera, width, height, fx or fy, fy or fx, cx, cy, self.lens)

    def _focal_length(self, fov: float | None, side: int) -> float:
        if not fov:
            return 0.0
        return side / fov if self.lens.fisheye else 0.5 * side / math.tan(fov / 2)


@dataclass(frozen=True, eq=False)
class View:
    listed: str
    """The image's name as the file gives it."""
    world_from_camera: np.ndarray
    intrinsics: Intrinsics
    images: dict[int, Path]
    """The files found: the photo under 1, and its copy in images_N under N."""
    split: Split | None = None
    mask: Path | None = None
    mask_marks_ignored: bool = False
    mask_is_alpha: bool = False
    """Whether the mask is the subject's silhouette, with empty space round it."""
    depths: tuple[float, float] | None = None
    """The z-depths of about the nearest and farthest things in view."""
    seen_points: np.ndarray | None = None
    """The indices of the listing's points that this view is known to have seen."""

    @property
    def image(self) -> Path:
        """The largest of the files found."""
        return self.images[min(self.images)]


@dataclass(frozen=True, eq=False)
class Listing:
    source: Path
    """The file or folder that lists the views, for messages."""
    views: list[View]
    posed_as: Literal["stored", "upright"] | None = None
    """How the format's tools treat an EXIF rotation, if they agree."""
    rendered: bool = False
    """Whether the format usually shows one object on a plain background."""
    points: np.ndarray | None = None
    box: Bounds | None = None
    up: Vector | None = None
    assumptions: tuple[str, ...] = ()


def format_size(size: Size) -> str:
    return f"{size[0]}×{size[1]}"


def from_opengl(pose: np.ndarray) -> np.ndarray:
    """From camera axes right, up, backward; or back to them."""
    return pose * (1, -1, -1, 1)
