"""What `raykiln eval` scores."""

from dataclasses import dataclass
from typing import Literal

from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import require_choices


@dataclass(frozen=True, kw_only=True)
class EvalSettings(ComputeSettings):
    split: Literal["train", "val", "test"] = "test"
    """The views to score."""

    def __post_init__(self) -> None:
        require_choices(self)
