"""How a data set is read."""

from dataclasses import dataclass
from typing import Literal

from raykiln.settings.values import require_choices, require_range

Format = Literal["auto", "blender", "transforms", "colmap", "llff", "nsvf", "idr", "mipnerf"]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    format: Format = "auto"
    """The data set's format, for a folder that holds more than one."""
    downscale: float | None = None
    """Shrink the images by this factor. By default only very large photos are shrunk."""
    holdout: int = 8
    """Where the data has no split, hold out every Nth frame for testing; 0 trains on all."""
    posed_as: Literal["auto", "stored", "upright"] = "auto"
    """For photos with an EXIF rotation: whether the poses describe the pixels as they are
    stored, or as they are shown. Only needed where the sizes do not tell."""
    alpha: Literal["auto", "empty", "unknown"] = "auto"
    """What transparent pixels mean: empty space, as round a cut-out object, or that nothing is
    known there, so that they are ignored. By default it is judged from the images."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "downscale", 1, 64)
        require_range(self, "holdout", 0)
