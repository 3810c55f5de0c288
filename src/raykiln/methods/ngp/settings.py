"""The flags of `--model ngp` and `ngp-sh`, and those of a user's own field."""

from dataclasses import dataclass

from raykiln.methods.settings import BasisSettings, RateSettings, RefineSettings
from raykiln.settings.values import require_range


@dataclass(frozen=True, kw_only=True)
class MarchedSettings(RateSettings, RefineSettings):
    batch_samples: int | None = None
    """Samples in a step of a hash-grid model. The default suits the device and the budget."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "batch_samples", 256, 2**22)


@dataclass(frozen=True, kw_only=True)
class GridSettings(MarchedSettings):
    log2_entries: int | None = None
    """The size of each level of the hash grid. The default suits the device and the budget."""
    antialias: bool = False
    """Also train on the photos at 1/2, 1/4 and 1/8 size, so that small and distant views are
    smooth, as Mip-NeRF's are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "log2_entries", 8, 24)


@dataclass(frozen=True, kw_only=True)
class NgpSettings(GridSettings):
    appearance: bool = False
    """Learn a code for each photo, for captures whose exposure or light changes (ngp only)."""


@dataclass(frozen=True, kw_only=True)
class NgpShSettings(GridSettings, BasisSettings):
    pass
