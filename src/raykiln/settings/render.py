"""What `raykiln render` draws."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import require_choices, require_range

MAX_SIDE = 8192


@dataclass(frozen=True, kw_only=True)
class RenderSettings(ComputeSettings):
    poses: Path | None = None
    """A transforms file, or keyframes saved by the viewer, in place of a fitted path."""
    path: Literal["auto", "orbit", "spiral", "tour"] = "auto"
    """The path to fit to the training cameras. A tour passes through them. By default, a spiral
    if they all face one way, and otherwise an orbit."""
    frames: int | None = None
    """How many frames the path has. By default 120, or 360 for a tour, or 60 for each keyframe
    after the first. With --poses, a smooth path is drawn through the poses."""
    size: tuple[int, int] | None = None
    """Width and height. By default those of the training images."""
    fps: float = 30.0
    """A video's frames a second."""
    rgba: bool = False
    """Write PNGs with transparency, not on white."""
    depth: bool = False
    """Also write each frame's depth, as an array and as a picture."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "frames", 1, 100_000)
        require_range(self, "fps", 0.1, 240)
        if self.size is not None:
            require_drawable(self.size, "--size")
        if self.poses and self.path != "auto":
            raise RaykilnError("Give --poses or --path, not both.")


def require_drawable(size: tuple[int, int], source: str) -> None:
    if len(size) != 2 or not all(1 <= side <= MAX_SIDE and side == int(side) for side in size):
        raise RaykilnError(
            f"{source} must give a whole width and height from 1 to {MAX_SIDE}, "
            f"not {' '.join(map(str, size))}."
        )
