"""The steps from a model to a mesh, and what to say when they find nothing."""

from dataclasses import dataclass, replace

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.placement import Placement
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

    def in_world(self, placement: Placement) -> "Extraction":
        """Far from the origin, the vertices become float64."""
        if placement.is_identity:
            return self
        dtype = np.float64 if any(placement.origin) else np.float32
        mesh = replace(self.mesh, vertices=placement.to_world(self.mesh.vertices).astype(dtype))
        level = self.level and self.level / placement.unit
        return replace(self, mesh=mesh, voxel=self.voxel * placement.unit, level=level)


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
            raise _nothing_found(model, settings)
        level = choose_level(densities, model.scene_info, level)
        volume = density_volume(model, grid, maps, level)
    (vertices, faces), closed = volume.surface(), volume.closed
    del volume
    if not len(faces):
        raise _nothing_found(model, settings)

    vertices, faces, dropped = drop_small_pieces(vertices, faces, settings.min_piece, closed)
    normals = vertex_normals(vertices, faces)
    colours = paint(model, vertices, normals, grid.voxel)
    mesh = Mesh(vertices, normals, colours, faces[:0] if settings.points else faces)
    return Extraction(mesh, grid.voxel, level, dropped)


def _nothing_found(model: Volume, settings: MeshSettings) -> RaykilnError:
    if settings.box is not None:
        subject = model.scene_info.placement.bounds_to_world(model.scene_info.bounds)
        corners = " ".join(f"{value:.{subject.digits}g}" for value in (*subject.low, *subject.high))
        return RaykilnError(
            f"There is no surface in --box. The subject's own box is {corners}, in the data set's "
            "coordinates."
        )
    return RaykilnError(
        "There is no surface: the field is clear, or only a haze, from every training camera. "
        "Look at the run's previews, and train for longer."
    )
