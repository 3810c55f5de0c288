"""How an octree is made smaller."""

from dataclasses import dataclass

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import parse_size, require_choices, require_range

DEFAULT_COARSENESS = 1.0
FINEST = 0.125
COARSEST = 256.0


@dataclass(frozen=True, kw_only=True)
class CompressSettings(ComputeSettings):
    max_size: str | None = None
    """The largest file to write, such as 30MB. The coarseness is chosen to fit it."""
    coarseness: float | None = None
    """How roughly to prune and quantise, from 0.125 to 256. By default 1, which is hard to see."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "coarseness", FINEST, COARSEST)
        if self.max_size is not None:
            parse_size(self.max_size, "max_size")
            if self.coarseness is not None:
                raise RaykilnError("Give --max-size or --coarseness, not both.")
