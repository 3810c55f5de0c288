"""What `raykiln export` writes."""

from dataclasses import dataclass
from typing import Literal

from raykiln.settings.compute import ComputeSettings
from raykiln.settings.crop import CropSettings
from raykiln.settings.values import parse_size, require_choices


@dataclass(frozen=True, kw_only=True)
class ExportSettings(ComputeSettings, CropSettings):
    max_size: str | None = None
    """The most that the file may weigh, such as 10MB. What shows least is given up first."""
    title: str | None = None
    """A page's title. By default, the name of the file."""
    frame: Literal["upright", "world"] = "upright"
    """Stand the scene upright with its subject at the origin, as other programs expect; or keep
    the data set's coordinates."""
    keep_floaters: bool = False
    """Keep the haze that hangs in front of single photos, and so write every splat."""

    def __post_init__(self) -> None:
        require_choices(self)
        CropSettings.__post_init__(self)
        if self.max_size is not None:
            parse_size(self.max_size, "max_size")
