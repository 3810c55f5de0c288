"""A triangle mesh: its normals and its connected pieces."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raykiln.geometry.bounds import Vector
from raykiln.outputs.mesh.volume import compact

_CHUNK = 1 << 18


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray
    """(V, 3): float32, or float64 where they are far from the origin."""
    normals: np.ndarray
    """float32 (V, 3), of unit length, pointing out."""
    colours: np.ndarray
    """uint8 (V, 3), sRGB."""
    faces: np.ndarray
    """int32 (F, 3). A point cloud has none."""

    def turned(self, axis: Vector, onto: Vector) -> "Mesh":
        """About the origin, by the shortest way."""
        from scipy.spatial.transform import Rotation

        turn = Rotation.align_vectors([onto], [axis])[0].as_matrix().T
        vertices = self.vertices @ turn.astype(self.vertices.dtype)
        return Mesh(vertices, self.normals @ turn.astype(np.float32), self.colours, self.faces)

    @property
    def is_double(self) -> bool:
        return self.vertices.dtype == np.float64


def _face_chunks(
    vertices: np.ndarray, faces: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Faces, the first corner of each, and its normal with a length of twice its area."""
    for start in range(0, len(faces), _CHUNK):
        chunk = faces[start : start + _CHUNK]
        first, second, third = vertices[chunk.T].astype(np.float64)
        yield chunk, first, np.cross(second - first, third - first)


def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    sums = np.zeros((3, len(vertices)))
    for chunk, _, normals in _face_chunks(vertices, faces):
        for axis in range(3):
            np.add.at(sums[axis], chunk.ravel(), normals[:, axis].repeat(3))
    sums[2, ~sums.any(0)] = 1
    return (sums / np.linalg.norm(sums, axis=0)).T.astype(np.float32, order="C")


def drop_small_pieces(
    vertices: np.ndarray, faces: np.ndarray, least_share: float, closed: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Drop floaters, and in a closed mesh the walls of sealed cavities. Also count them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = faces[:, 0].repeat(2), faces[:, 1:].ravel()
    graph = coo_array((np.ones(2 * len(faces), bool), edges), shape=(len(vertices),) * 2)
    count, piece_of = connected_components(graph, directed=False)

    areas, volumes = np.zeros((2, count))
    for chunk, corners, normals in _face_chunks(vertices, faces):
        pieces = piece_of[chunk[:, 0]]
        areas += np.bincount(pieces, np.linalg.norm(normals, axis=1), count)
        volumes += np.bincount(pieces, ((corners - vertices[0]) * normals).sum(1), count)
    outward = volumes > 0 if closed else np.ones(count, bool)
    kept = outward & (areas >= least_share * areas[outward].max(initial=0))
    return *compact(vertices, faces[kept[piece_of[faces[:, 0]]]]), int(count - kept.sum())
