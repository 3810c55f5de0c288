"""How camera poses are found."""

from dataclasses import dataclass
from typing import Literal

from raykiln.settings.values import require_choices, require_range

MIN_PHOTOS = 3
MAX_PHOTOS = 2000


@dataclass(frozen=True, kw_only=True)
class PosesSettings:
    frames: int = 100
    """How many frames to take from a video. Each is the sharpest of its stretch."""
    lens: Literal["ordinary", "fisheye"] = "ordinary"
    """Choose fisheye for an action camera, in whose pictures straight lines bend."""
    thorough: bool = False
    """Give every photo fine features and many pairs, not only those left out. Much slower."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "frames", MIN_PHOTOS, MAX_PHOTOS)
