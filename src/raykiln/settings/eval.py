"""What `raykiln eval` scores."""

from dataclasses import dataclass
from typing import Literal

from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import require_choices, require_range


@dataclass(frozen=True, kw_only=True)
class EvalSettings(ComputeSettings):
    split: Literal["train", "val", "test"] = "test"
    """The views to score."""
    downscale: float | None = None
    """Shrink the data set's images by this factor. By default, as the model was trained."""
    background: Literal["auto", "white", "black"] = "auto"
    """What transparent pixels are composited on. auto is white, or the photos' own backdrop."""
    align: bool = False
    """Also score psnr_aligned, after fitting each view's camera and exposure to its photo."""
    lpips: bool = False
    """Also score LPIPS (VGG), which needs the lpips extra and downloads 553 MB once."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "downscale", 1, 64)
