"""Export any model as a mesh or a point cloud."""

import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from raykiln.api.crop import with_subject
from raykiln.api.load import load_model, scene_of
from raykiln.api.mesh_box import choose_box, without_ground
from raykiln.api.verbs import verb
from raykiln.errors import RaykilnError, import_extra
from raykiln.geometry.placement import Placement
from raykiln.geometry.upright_box import upright_axes
from raykiln.outputs.mesh import finish
from raykiln.outputs.mesh.extract import Extraction, extract_surface
from raykiln.outputs.mesh.formats import FORMAT_AXES, write_mesh
from raykiln.outputs.mesh.photos import Photos
from raykiln.outputs.mesh.triangles import Mesh
from raykiln.protocols import Renderer, SceneInfo
from raykiln.runtime.progress import note
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.mesh import MeshSettings
from raykiln.settings.values import values_of

_QUALITIES: dict[str, dict[str, Any]] = {
    "draft": {"resolution": 128, "faces": 10_000, "texture": 1024},
    "good": {"resolution": 256, "faces": 50_000, "texture": 2048},
    "best": {"resolution": 384, "faces": 100_000, "texture": 4096},
}


@dataclass(frozen=True)
class MeshReport:
    out: Path
    vertices: int
    faces: int
    method: str
    level: float | None
    """The surface's density, per world unit, if that is the method."""
    voxel: float
    """A voxel's side, in world units."""
    pieces_dropped: int
    seconds: float


@verb(MeshSettings)
def mesh(run: str | Path | Renderer, out: str | Path, **options: Any) -> MeshReport:
    """Write a .ply, .obj, .glb or .stl file. `options` are the fields of MeshSettings."""
    settings = MeshSettings(**options)
    _require_writable(Path(out), settings)
    model = load_model(run, device=settings.device, backend=settings.backend)
    return _write(model, Path(out), settings, settings.stands_on_origin)


def finished_mesh(
    source: str | Path | Renderer, out: Path, quality: str, compute: ComputeSettings
) -> MeshReport:
    """For `build`: textured, upright on the origin, and of the subject alone if there is one."""
    model = load_model(source, device=compute.device, backend=compute.backend)
    has_subject = with_subject(model).subject is not None
    options = values_of(compute, ComputeSettings) | _QUALITIES[quality]
    settings = MeshSettings(subject=has_subject, **options)
    _require_writable(out, settings)
    return _write(model, out, settings, on_origin=True)


def _require_writable(out: Path, settings: MeshSettings) -> None:
    suffix = out.suffix.lower()
    if suffix not in FORMAT_AXES or out.is_dir():
        raise RaykilnError(f"--out takes a .ply, .obj, .glb or .stl file, not {out}.")
    if settings.texture and suffix not in (".glb", ".obj"):
        raise RaykilnError(f"A {suffix} file holds no --texture. Write a .glb or an .obj.")
    if settings.points and suffix == ".stl":
        raise RaykilnError("An .stl file holds only faces. Write --points as a .ply.")
    import_extra("skimage", "mesh")
    if settings.most_faces or settings.watertight or settings.subject:
        import_extra("fast_simplification", "mesh")
    if settings.texture:
        import_extra("xatlas", "mesh")


@torch.no_grad()
def _write(model: Renderer, out: Path, settings: MeshSettings, on_origin: bool) -> MeshReport:
    started = time.perf_counter()
    suffix = out.suffix.lower()
    placement = model.scene_info.placement
    if suffix == ".stl" and any(placement.origin) and not on_origin:
        raise RaykilnError(
            "This scene is too far from the origin for an .stl file's single precision. "
            "Give --watertight or --size, which move it there, or write a .ply."
        )
    if settings.level:
        settings = dataclasses.replace(settings, level=settings.level * placement.unit)
    box = choose_box(model, settings)
    photos = functools.cache(lambda: _photos_of(model.scene_info))
    found = extract_surface(without_ground(model, box), box, settings, photos)
    result = finish.shaped(found, settings)
    if suffix != ".stl":
        result = _coloured(result, model, photos, found, settings.texture)
    if settings.points:
        result = dataclasses.replace(result, faces=result.faces[:0])

    result = _in_world(result, placement)
    if on_origin:
        has_upright_grid = settings.subject or settings.watertight
        axes = found.grid.axes if has_upright_grid else _facing_axes(model.scene_info)
        result = result.along(axes).on_origin(settings.size).along(FORMAT_AXES[suffix])
    elif settings.upright:
        turn, _ = Rotation.align_vectors([FORMAT_AXES[suffix][:, 2]], [model.scene_info.up])
        result = result.along(turn.as_matrix())
    write_mesh(out, result)
    return MeshReport(
        out=out,
        vertices=len(result.vertices),
        faces=len(result.faces),
        method=found.method,
        level=found.level and found.level / placement.unit,
        voxel=found.grid.voxel * placement.unit,
        pieces_dropped=found.pieces_dropped,
        seconds=time.perf_counter() - started,
    )


def _coloured(
    bare: Mesh,
    model: Renderer,
    find_photos: Callable[[], Photos],
    found: Extraction,
    texture_size: int | None,
) -> Mesh:
    photos = find_photos() if texture_size or found.level is None else {}
    if texture_size:
        texture = finish.texture(model, photos, found, bare, texture_size)
        return dataclasses.replace(bare, colours=texture)
    return dataclasses.replace(bare, colours=finish.vertex_colours(model, photos, found, bare))


def _photos_of(scene_info: SceneInfo) -> Photos:
    """Empty, if the data set has gone or changed since training."""
    if scene_info.data is None:
        return {}
    try:
        frames = scene_of(scene_info, None).split("train")
    except RaykilnError:
        frames = []
    photos = dict(zip(scene_info.cameras, frames, strict=False))
    # Refinement moves the cameras a little.
    leeway = 0.1 * scene_info.bounds.radius
    if len(frames) == len(scene_info.cameras) and all(
        np.linalg.norm(camera.position - frame.camera.position) < leeway
        for camera, frame in photos.items()
    ):
        return photos
    note(f"{scene_info.data} no longer has the training photos, so only the model is used.")
    return {}


def _in_world(found: Mesh, placement: Placement) -> Mesh:
    """Far from the origin, the vertices become float64."""
    if placement.is_identity:
        return found
    dtype = np.float64 if any(placement.origin) else np.float32
    return dataclasses.replace(found, vertices=placement.to_world(found.vertices).astype(dtype))


def _facing_axes(scene_info: SceneInfo) -> np.ndarray:
    """Right, away and up, with the side that the cameras saw in front."""
    if scene_info.subject:
        return np.array(scene_info.subject.axes)
    away = sum((camera.forward for camera in scene_info.cameras), np.zeros(3))
    return upright_axes(scene_info.up, away)
