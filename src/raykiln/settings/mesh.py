"""How `raykiln mesh` finds a surface."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.crop import BoxSettings
from raykiln.settings.values import flag, require_choices, require_range

TEXTURED_FACES = 50_000
MOST_TEXTURED_FACES = 500_000


@dataclass(frozen=True, kw_only=True)
class MeshSettings(BoxSettings, ComputeSettings):
    resolution: int = 256
    """Voxels along the longest side of the box."""
    method: Literal["auto", "density", "fusion"] = "auto"
    """Follow one level of density, which gives a closed mesh, or fuse rendered depth maps, which
    withstands noise. By default, density for the radiance field of an isolated object, and
    fusion for a real capture, for splats and for an octree; and a neus run gives its own
    surface."""
    level: float | None = None
    """The density, per world unit, of the surface. By default it is measured where rays stop."""
    min_piece: float = 0.01
    """Drop the pieces with less than this fraction of the largest one's area. 0 keeps them all."""
    points: bool = False
    """Write a point cloud: the vertices, with their colours and normals, and no faces."""
    upright: bool = False
    """Turn the scene's up axis to the format's: +Y in .glb and .obj, +Z in .ply and .stl."""
    subject: bool = False
    """Mesh the subject alone, in one piece, and stand it upright on the origin."""
    faces: int | None = None
    """Smooth the mesh and simplify it to at most this many faces."""
    texture: int | None = None
    """Paint a texture this many pixels wide from the photos, for .glb and .obj. The mesh is then
    simplified to 50,000 faces, unless --faces says otherwise."""
    watertight: bool = False
    """For printing: one closed piece with a flat base, standing upright on the origin."""
    size: float | None = None
    """Scale the mesh so that its longest side is this long, and stand it upright on the origin.
    Slicers read an .stl in millimetres, and a .glb is in metres."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choices(self)
        require_range(self, "resolution", 8, 2048)
        require_range(self, "level", 1e-9)
        require_range(self, "min_piece", 0, 1)
        if self.level is not None and self.method == "fusion":
            raise RaykilnError("--level belongs to --method density: fusion has no level.")
        require_range(self, "size", 1e-6, 1e9)
        for name, least, most in ("texture", 64, 4096), ("faces", 100, math.inf):
            require_range(self, name, least, most)
            if not isinstance(getattr(self, name), Integral | None):
                raise RaykilnError(f"{flag(name)} must be a whole number.")
        if self.texture and self.faces and self.faces > MOST_TEXTURED_FACES:
            raise RaykilnError(f"With --texture, --faces can be at most {MOST_TEXTURED_FACES}.")
        if self.subject and self.box is not None:
            raise RaykilnError("--subject finds a box by itself. Give either it or --box.")
        if self.points and (self.texture or self.faces or self.watertight):
            raise RaykilnError(
                "--points writes no faces, so it cannot go with --faces, --texture or --watertight."
            )

    @property
    def most_faces(self) -> int | None:
        return self.faces or (TEXTURED_FACES if self.texture else None)

    @property
    def least_piece(self) -> float:
        """The least area of a piece that is kept, as a fraction of the largest one's."""
        return 1.0 if self.subject or self.watertight else self.min_piece

    @property
    def stands_on_origin(self) -> bool:
        return self.subject or self.watertight or self.size is not None
