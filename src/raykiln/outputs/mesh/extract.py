"""The steps from a model to a mesh, and what to say when they find nothing."""

from dataclasses import dataclass

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.outputs.mesh.density import choose_level, density_volume, survey
from raykiln.outputs.mesh.fusion import fused_volume
from raykiln.outputs.mesh.paint import paint
from raykiln.outputs.mesh.triangles import Mesh, drop_small_pieces, vertex_normals
from raykiln.outputs.mesh.volume import Grid
from raykiln.protocols import Volume
from raykiln.settings.mesh import MeshSettings


@dataclass(frozen=True)
class Extraction:
    mesh: Mesh
    voxel: float
    level: float | None
    pieces_dropped: int


def extract_mesh(model: Volume, settings: MeshSettings) -> Extraction:
    subject = box = model.scene_info.bounds
    if settings.box is not None:
        box = Bounds(as_vector(settings.box[:3]), as_vector(settings.box[3:]))
    grid = Grid.within(np.array(box.low), np.array(box.high), settings.resolution)
    if grid.shape.min() < 3:
        raise RaykilnError("The box is under two voxels thick. Widen --box, or raise --resolution.")

    method, level = settings.method, settings.level
    if method == "fusion" or (method == "auto" and subject.unbounded and level is None):
        volume = fused_volume(model, grid, box)
    else:
        maps, densities = survey(model, box)
        if not len(densities):
            raise _nothing_found(subject, settings)
        level = choose_level(densities, subject, level)
        volume = density_volume(model, grid, maps, level)
    (vertices, faces), closed = volume.surface(), volume.closed
    del volume
    if not len(faces):
        raise _nothing_found(subject, settings)

    vertices, faces, dropped = drop_small_pieces(vertices, faces, settings.min_piece, closed)
    normals = vertex_normals(vertices, faces)
    colours = paint(model, vertices, normals, grid.voxel)
    mesh = Mesh(vertices, normals, colours, faces[:0] if settings.points else faces)
    return Extraction(mesh, grid.voxel, level, dropped)


def _nothing_found(subject: Bounds, settings: MeshSettings) -> RaykilnError:
    if settings.box is not None:
        corners = " ".join(f"{value:.4g}" for value in (*subject.low, *subject.high))
        return RaykilnError(
            f"There is no surface in --box. The subject's own box is {corners}, in the data set's "
            "coordinates."
        )
    return RaykilnError(
        "There is no surface: the field is clear, or only a haze, from every training camera. "
        "Look at the run's previews, and train for longer."
    )
