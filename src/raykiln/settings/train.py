"""What to train, and for how long."""

from dataclasses import dataclass
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.data import DataSettings
from raykiln.settings.nerf import NerfSettings
from raykiln.settings.values import parse_size, require_range


@dataclass(frozen=True, kw_only=True)
class ModelSettings(NerfSettings):
    """These define a run, so they cannot change when it is resumed."""

    model: Literal["ngp", "ngp-sh", "nerf-sh"] = "ngp"
    """The hash grid with a colour network, or with spherical harmonics; or PlenOctrees' MLP."""
    seed: int = 0
    """With --steps and one thread count, a seed gives the same result each time on a CPU."""
    sh_degree: int | None = None
    """Of the spherical harmonics, 0 to 4. By default 2 for ngp-sh, and 3 for nerf-sh."""
    appearance: bool = False
    """Learn a code for each photo, for captures whose exposure or light changes (ngp only)."""
    learning_rate: float | None = None
    """At its peak. The default suits the model."""
    batch_samples: int | None = None
    """Samples in a step of a hash-grid model. The default suits the device and the budget."""
    log2_entries: int | None = None
    """The size of each level of the hash grid. The default suits the device and the budget."""


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ComputeSettings, ModelSettings, DataSettings):
    seconds: float | None = None
    """Total training time, without loading and compiling. By default 120, or 30 on a GPU."""
    steps: int | None = None
    """Total steps, in place of --seconds."""
    memory: str = "2GB"
    """The most pixels to hold in RAM. The rest are read from a cache on disk."""
    save_every: float = 20.0
    """Seconds of training between checkpoints and previews."""
    view: bool = False
    """Watch the training in the browser."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds is not None and self.steps is not None:
            raise RaykilnError("Give --seconds or --steps, not both.")
        if self.appearance and self.model != "ngp":
            raise RaykilnError(f"--appearance needs --model ngp, not {self.model}.")
        if self.sh_degree is not None and self.model == "ngp":
            raise RaykilnError("--sh-degree needs --model ngp-sh or nerf-sh.")
        require_range(self, "seconds", 0.001)
        require_range(self, "steps", 1)
        require_range(self, "seed", 0, 2**32)
        require_range(self, "sh_degree", 0, 4)
        require_range(self, "learning_rate", 1e-12)
        require_range(self, "batch_samples", 256, 2**22)
        require_range(self, "log2_entries", 8, 24)
        require_range(self, "save_every", 0)
        parse_size(self.memory, "memory")
