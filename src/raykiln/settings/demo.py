"""How large the demo is."""

from dataclasses import dataclass

from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import require_choices, require_range


@dataclass(frozen=True, kw_only=True)
class DemoSettings(ComputeSettings):
    seconds: float = 20.0
    """Training time."""
    size: int = 256
    """The width and height of the data set's pictures, when it is first made."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "seconds", 0.01)
        require_range(self, "size", 16, 2048)
