"""What `raykiln render` draws."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.crop import CropSettings
from raykiln.settings.values import parse_colour, require_choices, require_range

MAX_SIDE = 8192
MAX_FRAMES = 100_000


@dataclass(frozen=True, kw_only=True)
class RenderSettings(ComputeSettings, CropSettings):
    poses: Path | None = None
    """A transforms file, or a path saved by our viewer, nerfstudio or instant-ngp, in place of a
    fitted path."""
    path: Literal["auto", "orbit", "spiral", "tour"] = "auto"
    """The path to fit to the training cameras. By default, an orbit if there is a subject; else a
    spiral if they all face one view, or a tour through them."""
    distance: float | None = None
    """The orbit's distance, as a multiple of the one that frames the whole subject."""
    elevation: float | None = None
    """The orbit's height, in degrees above level. By default that of the photos."""
    frames: int | None = None
    """How many frames the path has. By default 120, or 360 for a tour, or 60 for each keyframe
    after the first. With --poses, a smooth path is drawn through the poses."""
    size: tuple[int, int] | None = None
    """Width and height. By default those of the training images."""
    fps: float | None = None
    """A video's frames a second. By default 30."""
    background: str | None = None
    """A colour, such as black or '#204060'. By default white."""
    rgba: bool = False
    """Write PNGs with transparency, and no background."""
    depth: bool = False
    """Also write each frame's depth, as an array and as a picture."""
    normals: bool = False
    """Colour the surface by its normals (neus only)."""

    def __post_init__(self) -> None:
        require_choices(self)
        CropSettings.__post_init__(self)
        require_range(self, "frames", 1, MAX_FRAMES)
        require_range(self, "fps", 0.1, 240)
        require_range(self, "distance", 0.01, 100)
        require_range(self, "elevation", -89, 89)
        if self.size is not None:
            require_drawable(self.size, "--size")
        if self.background is not None:
            parse_colour(self.background, "background")
        if self.poses and self.path != "auto":
            raise RaykilnError("Give --poses or --path, not both.")
        if self.directs_orbit and (self.poses or self.path not in ("auto", "orbit")):
            raise RaykilnError("--distance and --elevation belong to an orbit, not to this path.")

    @property
    def directs_orbit(self) -> bool:
        return self.distance is not None or self.elevation is not None


def require_drawable(size: tuple[int, int], source: str) -> None:
    if len(size) != 2 or not all(1 <= side <= MAX_SIDE and side == int(side) for side in size):
        raise RaykilnError(
            f"{source} must give a whole width and height from 1 to {MAX_SIDE}, "
            f"not {' '.join(map(str, size))}."
        )
