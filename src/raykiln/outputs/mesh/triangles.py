"""A triangle mesh: its normals and its connected pieces."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from raykiln.outputs.mesh.grid import compact

_CHUNK = 1 << 18


class Texture(NamedTuple):
    image: np.ndarray
    """uint8 (H, W, 3), sRGB."""
    coordinates: np.ndarray
    """float32 (U, 2), from (0, 0) at the image's top left corner to (1, 1)."""
    faces: np.ndarray
    """int32 (F, 3): the row of `coordinates` for each corner of each face."""

    def jpeg(self) -> bytes:
        stream = io.BytesIO()
        Image.fromarray(self.image).save(stream, "JPEG", quality=92, subsampling="4:4:4")
        return stream.getvalue()


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray
    """(V, 3): float32, or float64 where they are far from the origin."""
    normals: np.ndarray
    """float32 (V, 3), of unit length, pointing out."""
    colours: np.ndarray | Texture | None
    """uint8 (V, 3) in sRGB, or a texture. None for a format that has no colour."""
    faces: np.ndarray
    """int32 (F, 3). A point cloud has none."""

    @property
    def is_double(self) -> bool:
        return self.vertices.dtype == np.float64

    def along(self, axes: np.ndarray) -> "Mesh":
        """The mesh in the frame whose axes are these rows (3, 3)."""
        vertices = self.vertices @ axes.T.astype(self.vertices.dtype)
        return replace(self, vertices=vertices, normals=self.normals @ axes.T.astype(np.float32))

    def on_origin(self, size: float | None) -> "Mesh":
        """With its lowest point at z = 0, centred in x and y, and its longest side `size`."""
        low, high = self.vertices.min(0), self.vertices.max(0)
        foot = (low + high) / 2
        foot[2] = low[2]
        scale = size / (high - low).max() if size else 1
        return replace(self, vertices=((self.vertices - foot) * scale).astype(np.float32))


def _face_chunks(
    vertices: np.ndarray, faces: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Faces, the first corner of each, and its normal with a length of twice its area."""
    for start in range(0, len(faces), _CHUNK):
        chunk = faces[start : start + _CHUNK]
        first, second, third = vertices[chunk.T].astype(np.float64)
        yield chunk, first, np.cross(second - first, third - first)


def face_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F, 3), of unit length, or zero for a face with no area."""
    normals = np.concatenate([normals for _, _, normals in _face_chunks(vertices, faces)])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-300)


def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    sums = np.zeros((3, len(vertices)))
    for chunk, _, normals in _face_chunks(vertices, faces):
        for axis in range(3):
            np.add.at(sums[axis], chunk.ravel(), normals[:, axis].repeat(3))
    sums[2, ~sums.any(0)] = 1
    return (sums / np.linalg.norm(sums, axis=0)).T.astype(np.float32, order="C")


def drop_small_pieces(
    vertices: np.ndarray, faces: np.ndarray, least_fraction: float, closed: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Drop floaters, and in a closed mesh the walls of sealed cavities. Also count them."""
    edges = faces[:, 0].repeat(2), faces[:, 1:].ravel()
    graph = coo_array((np.ones(2 * len(faces), bool), edges), shape=(len(vertices),) * 2)
    count, piece_of = connected_components(graph, directed=False)

    areas, volumes = np.zeros((2, count))
    for chunk, corners, normals in _face_chunks(vertices, faces):
        pieces = piece_of[chunk[:, 0]]
        areas += np.bincount(pieces, np.linalg.norm(normals, axis=1), count)
        volumes += np.bincount(pieces, ((corners - vertices[0]) * normals).sum(1), count)
    outward = volumes > 0 if closed else np.ones(count, bool)
    kept = outward & (areas >= least_fraction * areas[outward].max(initial=0))
    return *compact(vertices, faces[kept[piece_of[faces[:, 0]]]]), int(count - kept.sum())
