"""How `raykiln mesh` finds a surface."""

from dataclasses import dataclass
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import require_box, require_choices, require_range


@dataclass(frozen=True, kw_only=True)
class MeshSettings(ComputeSettings):
    resolution: int = 256
    """Voxels along the longest side of the box."""
    method: Literal["auto", "density", "fusion"] = "auto"
    """Follow one level of density, which gives a closed mesh, or fuse rendered depth maps, which
    withstands noise. By default, density for an isolated object and fusion for a real capture."""
    level: float | None = None
    """The density, per world unit, of the surface. By default it is measured where rays stop."""
    box: tuple[float, float, float, float, float, float] | None = None
    """Crop to XMIN YMIN ZMIN XMAX YMAX ZMAX, in world coordinates. By default the subject's box."""
    min_piece: float = 0.01
    """Drop the pieces with less than this share of the largest one's area. 0 keeps them all."""
    points: bool = False
    """Write a point cloud: the vertices, with their colours and normals, and no faces."""
    upright: bool = False
    """Turn the scene's up axis to the format's: +Y in .glb and .obj, +Z in .ply."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_box(self.box)
        require_range(self, "resolution", 8, 2048)
        require_range(self, "level", 1e-9)
        require_range(self, "min_piece", 0, 1)
        if self.level is not None and self.method == "fusion":
            raise RaykilnError("--level belongs to --method density: fusion has no level.")
