"""How a run becomes an octree."""

from dataclasses import dataclass
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.crop import BoxSettings
from raykiln.settings.values import require_choices, require_one_of, require_range


@dataclass(frozen=True, kw_only=True)
class BakeSettings(BoxSettings, ComputeSettings):
    resolution: int | None = None
    """Voxels along each side: a power of two up to 1024. By default 512; less for small photos."""
    sh_degree: int | None = None
    """Of the colours, 0 to 4. By default the field's own harmonics or Gaussians, or else 2."""
    box: tuple[float, float, float, float, float, float] | None = None
    """XMIN YMIN ZMIN XMAX YMAX ZMAX, in world coordinates. By default it fits the subject."""
    keep: Literal["weight", "density"] = "weight"
    """Keep the voxels that the training cameras see, or all that are dense enough."""
    threshold: float = 0.02
    """The least weight in any ray, or the least opacity, of a voxel that is kept."""
    samples: int = 4
    """Points of the field that are averaged in each voxel."""
    ndc: bool = False
    """For photos that all face one way: the tree fills their view out to infinity, in normalised
    device coordinates. --box is then in those too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choices(self)
        require_range(self, "sh_degree", 0, 4)
        require_range(self, "threshold", 1e-6, 0.99)
        require_range(self, "samples", 1, 1024)
        if self.ndc and self.box_axes:
            raise RaykilnError("--box-axes cannot turn a box in NDC. Leave it out, or --ndc.")
        if self.resolution is not None:
            require_one_of("resolution", self.resolution, [2**level for level in range(2, 11)])
