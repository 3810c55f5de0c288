"""What `raykiln build` makes, and how well."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from raykiln.settings.compute import ComputeSettings
from raykiln.settings.poses import PosesSettings
from raykiln.settings.values import require_choices
from raykiln.settings.view import ServerSettings


class Quality(NamedTuple):
    train_seconds: float
    """After seeding."""
    photo_pixels: int
    """Larger photos are shrunk by a whole factor, to at most this."""
    page_size: str
    video_pixels: int
    video_frames: int
    """Of a turntable. A tour has twice as many."""


QUALITIES = {
    "draft": Quality(10, 600_000, "10MB", 250_000, 120),
    "good": Quality(70, 2_200_000, "10MB", 930_000, 180),
    "best": Quality(600, 4_200_000, "30MB", 2_100_000, 240),
}


@dataclass(frozen=True, kw_only=True)
class _Products:
    quality: Literal["draft", "good", "best"] = "good"
    """About 10 seconds, 1 minute or 10 minutes of training."""
    subject: bool = False
    """Deliver the subject alone, on a clear background."""
    title: str | None = None
    """The page's title. By default, the name of the folder or the video."""
    mesh: bool = False
    """Also make a textured mesh."""
    view: bool = False
    """Watch the scene grow in the browser, and open the page at the end."""


@dataclass(frozen=True, kw_only=True)
class BuildSettings(ComputeSettings, ServerSettings, PosesSettings, _Products):
    def __post_init__(self) -> None:
        require_choices(self)
        PosesSettings.__post_init__(self)
        ServerSettings.__post_init__(self)
