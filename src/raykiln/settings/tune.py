"""How an octree is optimised."""

from dataclasses import dataclass

from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import parse_size, require_choices, require_range


@dataclass(frozen=True, kw_only=True)
class TuneSettings(ComputeSettings):
    seconds: float = 60.0
    """The longest to optimise for, without loading and compiling."""
    memory: str = "2GB"
    """The most training rays to hold in RAM. Past it, a random part of each view is used."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "seconds", 0.001)
        parse_size(self.memory, "memory")
