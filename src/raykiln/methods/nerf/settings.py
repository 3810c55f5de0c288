"""The MLP model of `--model nerf-sh`. The defaults are the PlenOctrees paper's."""

from dataclasses import dataclass
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.methods.settings import BasisSettings, RateSettings
from raykiln.settings.values import require_choices, require_range


@dataclass(frozen=True, kw_only=True)
class NerfSettings(RateSettings, BasisSettings):
    nerf_width: int = 256
    """Units in each layer of the two networks."""
    nerf_depth: int = 8
    """Layers in each network."""
    nerf_head: Literal["sh", "view"] = "sh"
    """Colour from harmonics or Gaussians, or from NeRF's layer that sees the direction."""
    nerf_rays: int = 1024
    """Rays in a step."""
    nerf_coarse_samples: int = 64
    """Samples spread evenly along each ray."""
    nerf_fine_samples: int = 128
    """Further samples, where the coarse network finds something."""
    nerf_sparsity: float = 1e-3
    """The weight of the loss that empties space which no ray needs."""
    nerf_sparsity_length: float = 0.05
    """The length over which that loss takes opacity, where the box is 3 long."""
    nerf_sparsity_points: int = 10_000
    """Random points at which it is taken in each step."""
    nerf_final_rate: float = 0.01
    """The last learning rate, as a fraction of the first. It falls log-linearly."""
    nerf_warm_up_steps: int = 0
    """Steps over which the learning rate rises to its schedule."""
    nerf_warm_up_start: float = 0.01
    """The fraction of the scheduled rate at which warm-up begins."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choices(self)
        if self.sg_lobes and self.nerf_head == "view":
            raise RaykilnError("--nerf-head view has no basis, so it cannot take --sg-lobes.")
        require_range(self, "nerf_width", 2, 4096)
        require_range(self, "nerf_depth", 1, 64)
        require_range(self, "nerf_rays", 1, 2**20)
        require_range(self, "nerf_coarse_samples", 2, 4096)
        require_range(self, "nerf_fine_samples", 1, 4096)
        require_range(self, "nerf_sparsity", 0)
        require_range(self, "nerf_sparsity_length", 0)
        require_range(self, "nerf_sparsity_points", 1, 2**22)
        require_range(self, "nerf_final_rate", 1e-12, 1)
        require_range(self, "nerf_warm_up_steps", 0)
        require_range(self, "nerf_warm_up_start", 0, 1)
