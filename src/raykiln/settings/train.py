"""What to train, and for how long. Each method's own flags are in its folder."""

from dataclasses import dataclass

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.data import DataSettings
from raykiln.settings.poses import PosesSettings
from raykiln.settings.values import parse_size, require_box, require_range
from raykiln.settings.view import ServerSettings


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ServerSettings, PosesSettings, ComputeSettings, DataSettings):
    model: str = "ngp"
    """What to train."""
    seconds: float | None = None
    """Total training time, without loading and compiling. By default 120, or 30 on a GPU."""
    steps: int | None = None
    """Total steps, in place of --seconds."""
    view: bool = False
    """Watch the training in the browser. --port, --host and --no-browser go with it."""
    box: tuple[float, float, float, float, float, float] | None = None
    """XMIN YMIN ZMIN XMAX YMAX ZMAX: the subject's box in the world, in place of the fitted one."""
    seed: int = 0
    """With --steps and one thread count, a seed gives the same result each time on a CPU."""
    memory: str = "2GB"
    """The most pixels to hold in RAM. The rest are read from a cache on disk."""
    save_every: float = 20.0
    """Seconds of training between checkpoints and previews."""

    def __post_init__(self) -> None:
        DataSettings.__post_init__(self)
        PosesSettings.__post_init__(self)
        ServerSettings.__post_init__(self)
        if self.seconds is not None and self.steps is not None:
            raise RaykilnError("Give --seconds or --steps, not both.")
        require_range(self, "seconds", 0.001)
        require_range(self, "steps", 1)
        require_range(self, "seed", 0, 2**32)
        require_range(self, "save_every", 0)
        require_box(self.box)
        parse_size(self.memory, "memory")
