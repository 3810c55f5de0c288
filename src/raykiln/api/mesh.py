"""Export a run as a coloured mesh or a point cloud."""

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from raykiln.api.load import open_run
from raykiln.api.verbs import verb
from raykiln.api.world import box_to_model
from raykiln.errors import RaykilnError, import_extra
from raykiln.outputs.mesh.extract import extract_mesh
from raykiln.outputs.mesh.formats import UP_AXES, WRITERS, write_mesh
from raykiln.protocols import Renderer
from raykiln.settings.mesh import MeshSettings


@dataclass(frozen=True)
class MeshReport:
    out: Path
    vertices: int
    faces: int
    method: str
    level: float | None
    """The surface's density, per world unit. None for fusion."""
    voxel: float
    """A voxel's side, in world units."""
    pieces_dropped: int
    seconds: float


@verb(MeshSettings)
def mesh(run: str | Path | Renderer, out: str | Path, **options: Any) -> MeshReport:
    """Write a .ply, .obj or .glb file. `options` are the fields of MeshSettings."""
    settings, out, start = MeshSettings(**options), Path(out), time.perf_counter()
    if out.suffix.lower() not in WRITERS or out.is_dir():
        raise RaykilnError(f"--out takes a .ply, .obj or .glb file, not {out}.")
    import_extra("skimage", "mesh")
    model = open_run(run, settings)
    placement = model.scene_info.placement
    box = box_to_model(settings.box, placement)
    level = settings.level and settings.level * placement.unit
    with torch.no_grad():
        found = extract_mesh(model, dataclasses.replace(settings, box=box, level=level))
    found = found.in_world(placement)
    turn = model.scene_info.up, UP_AXES[out.suffix.lower()]
    write_mesh(out, found.mesh.turned(*turn) if settings.upright else found.mesh)
    return MeshReport(
        out=out,
        vertices=len(found.mesh.vertices),
        faces=len(found.mesh.faces),
        method="fusion" if found.level is None else "density",
        level=found.level,
        voxel=found.voxel,
        pieces_dropped=found.pieces_dropped,
        seconds=time.perf_counter() - start,
    )
