"""From a bare surface to a mesh that people can use: simplified, and coloured or textured."""

import math

import numpy as np

from raykiln.outputs.mesh.atlas import locate_texels, padded_image, unwrap
from raykiln.outputs.mesh.base import flattened
from raykiln.outputs.mesh.extract import Extraction
from raykiln.outputs.mesh.field_colours import field_colours
from raykiln.outputs.mesh.photo_colours import photo_colours
from raykiln.outputs.mesh.photos import Photos
from raykiln.outputs.mesh.simplify import simplified, smoothed
from raykiln.outputs.mesh.triangles import Mesh, Texture, drop_small_pieces, vertex_normals
from raykiln.protocols import Renderer, Volume
from raykiln.runtime.progress import note
from raykiln.settings.mesh import MeshSettings

_SAG = 0.15
"""How far a simplified face may lie from the surface, as a fraction of a typical edge."""


def shaped(found: Extraction, settings: MeshSettings) -> Mesh:
    """The mesh in model space, with no colours yet."""
    vertices, faces = found.vertices, found.faces
    if settings.most_faces or found.base is not None:
        note(f"Simplifying {len(faces):,} faces." if settings.most_faces else "Smoothing.")
        voxel = found.grid.voxel
        base = -math.inf if found.base is None else found.base
        vertices = smoothed(vertices, faces, fixed=vertices[:, 2] < base + voxel / 100)
        most_faces = settings.most_faces or 2 * len(faces)
        vertices, faces = simplified(vertices, faces, most_faces, voxel, found.is_closed)
        vertices = flattened(vertices, base, voxel / 4)
        # Mending a pinch may have parted a crumb from the rest.
        fraction = settings.least_piece
        vertices, faces, _ = drop_small_pieces(vertices, faces, fraction, found.is_closed)
    vertices = found.grid.to_world(vertices)
    return Mesh(vertices, vertex_normals(vertices, faces), None, faces)


def vertex_colours(model: Renderer, photos: Photos, found: Extraction, mesh: Mesh) -> np.ndarray:
    if found.level is not None:
        assert isinstance(model, Volume)
        return field_colours(model, mesh.vertices, mesh.normals, found.grid.voxel)
    # A fused surface need not lie where a field has any density, or any colour that it has learnt.
    edge = _typical_edge(mesh)
    tolerance = max(found.maps.tolerance, _SAG * edge)
    return photo_colours(
        model, photos, found.maps, mesh.vertices, mesh.normals, spacing=edge, tolerance=tolerance
    )


def texture(model: Renderer, photos: Photos, found: Extraction, mesh: Mesh, size: int) -> Texture:
    note(f"Unwrapping {len(mesh.faces):,} faces.")
    coordinates, faces = unwrap(mesh.vertices, mesh.faces, size)
    corners = mesh.vertices[mesh.faces]
    texels = locate_texels(coordinates[faces], corners, mesh.normals[mesh.faces], size)
    sides = corners[:, 1:] - corners[:, :1]
    area = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1).sum() / 2
    colours = photo_colours(
        model,
        photos,
        found.maps,
        texels.points,
        texels.normals,
        spacing=math.sqrt(area / len(texels.points)),
        tolerance=max(found.maps.tolerance, _SAG * _typical_edge(mesh)),
    )
    return Texture(padded_image(texels.used, colours), coordinates, faces)


def _typical_edge(mesh: Mesh) -> float:
    starts, ends = mesh.vertices[mesh.faces[:: len(mesh.faces) // 10_000 + 1, :2].T]
    return float(np.linalg.norm(ends - starts, axis=1).mean())
