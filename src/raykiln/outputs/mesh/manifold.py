"""Mends a closed mesh so that every edge has just two faces, and every vertex one fan of them.

Marching cubes can pinch a thin part to an edge or a point, and simplifying often does. Corner
3f + k of a mesh is vertex k of face f, and its *half-edge* leads to the face's next vertex.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from raykiln.outputs.mesh.grid import compact

_PARTING = 0.05
"""How far each copy of a pinched vertex moves towards the middle of its own fan. STL knows a
vertex only by its position, so copies in one place would be pinched again."""


def make_manifold(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts out the faces at bad edges, parts the fans at each vertex, and caps the holes."""
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    _, edges, counts = np.unique(_half_edges(faces), return_inverse=True, return_counts=True)
    faces = faces[(counts[edges] == 1).reshape(-1, 3).all(1)]
    if not len(faces):
        return vertices[:0], faces
    vertices, faces = _part_fans(vertices, faces)
    return compact(*_cap_holes(vertices, faces))


def _half_edges(faces: np.ndarray, reverse: bool = False) -> np.ndarray:
    """(3F,): a number that stands for each half-edge's start and end."""
    starts = faces.ravel().astype(np.int64)
    ends = np.roll(faces, -1, axis=1).ravel().astype(np.int64)
    return ends << 32 | starts if reverse else starts << 32 | ends


def _twins(faces: np.ndarray) -> np.ndarray:
    """(3F,): the half-edge that runs the other way along each, or -1 at a hole."""
    forward = _half_edges(faces)
    backward = _half_edges(faces, reverse=True)
    order = forward.argsort()
    found = order[np.searchsorted(forward[order], backward).clip(max=len(order) - 1)]
    return np.where(forward[found] == backward, found, -1)


def _next_corner(corners: np.ndarray) -> np.ndarray:
    return corners - corners % 3 + (corners + 1) % 3


def _components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.stack([np.bincount(groups, column) for column in points.T], axis=1)
    return sums / np.bincount(groups)[:, None]


def _part_fans(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A vertex of its own for each fan of faces."""
    twins = _twins(faces)
    joined = np.flatnonzero(twins >= 0)
    fans = _components(joined, _next_corner(twins[joined]), faces.size)
    originals = np.empty(fans.max() + 1, np.int64)
    originals[fans] = faces.ravel()
    parted = vertices[originals]
    pinched = np.bincount(originals)[originals] > 1
    middles = _means(vertices[faces].mean(1).repeat(3, axis=0), fans)
    parted[pinched] += _PARTING * (middles - parted)[pinched]
    return parted, fans.reshape(-1, 3).astype(np.int32)


def _cap_holes(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each hole's rim is a simple loop by now. It is joined to a new vertex in its middle."""
    rims = np.flatnonzero(_twins(faces) < 0)
    if not len(rims):
        return vertices, faces
    starts = faces.ravel()[rims]
    ends = faces.ravel()[_next_corner(rims)]
    _, holes = np.unique(_components(starts, ends, len(vertices))[starts], return_inverse=True)
    middles = _means(vertices[starts], holes).astype(vertices.dtype)
    caps = np.stack([ends, starts, len(vertices) + holes], axis=1).astype(np.int32)
    return np.concatenate([vertices, middles]), np.concatenate([faces, caps])
