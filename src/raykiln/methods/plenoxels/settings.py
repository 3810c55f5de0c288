"""The flags of `--model plenoxels`."""

from dataclasses import dataclass

from raykiln.methods.settings import RateSettings
from raykiln.settings.values import require_range

MOST_RESOLUTION = 512


@dataclass(frozen=True, kw_only=True)
class PlenoxelsSettings(RateSettings):
    grid_resolution: int | None = None
    """Plenoxels: cells along the box's longest side, up to 512. The default suits the budget."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "grid_resolution", 16, MOST_RESOLUTION)
