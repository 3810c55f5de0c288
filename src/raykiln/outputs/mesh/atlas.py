"""Unwraps a mesh into a square picture with xatlas, and says where each texel lies on the mesh."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from raykiln.errors import import_extra
from raykiln.ops.cpu.jit import inline, kernel

_PATCH_FACES = 2000
"""xatlas takes time as the square of a connected piece's size, so it is given small patches."""
_PADDING = 2
"""Texels between charts."""
_OVERHANG = 0.75
"""A texel this near to a face takes its colour from it, so that no sliver goes unpainted."""


class Texels(NamedTuple):
    used: np.ndarray
    """bool (H, W): the N texels that belong to a face."""
    points: np.ndarray
    """float32 (N, 3)"""
    normals: np.ndarray


def unwrap(vertices: np.ndarray, faces: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The `coordinates` and `faces` of a Texture that is `size` texels wide."""
    xatlas = import_extra("xatlas", "mesh")
    # xatlas ignores faces under a fixed area, so the mesh is scaled to a texel or so a unit.
    scaled = (vertices - vertices.min(0)) * (size / np.ptp(vertices, axis=0).max())
    patches = list(_patches(scaled[faces].mean(1), np.arange(len(faces))))
    atlas = xatlas.Atlas()
    for patch in patches:
        used, corners = np.unique(faces[patch], return_inverse=True)
        atlas.add_mesh(scaled[used].astype(np.float32), corners.reshape(-1, 3).astype(np.uint32))
    packing = xatlas.PackOptions()
    packing.resolution = size
    packing.padding = _PADDING
    atlas.generate(pack_options=packing)

    coordinates = []
    texture_faces = np.empty_like(faces)
    count = 0
    for number, patch in enumerate(patches):
        _, corners, places = atlas[number]
        texture_faces[patch] = corners + count
        coordinates.append(places)
        count += len(places)
    return np.concatenate(coordinates), texture_faces


def _patches(centres: np.ndarray, chosen: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the chosen faces across their longest extent until each part is small."""
    if len(chosen) <= _PATCH_FACES:
        yield chosen
        return
    axis = np.ptp(centres[chosen], axis=0).argmax()
    for half in np.array_split(chosen[centres[chosen, axis].argsort()], 2):
        yield from _patches(centres, half)


def locate_texels(
    places: np.ndarray, corners: np.ndarray, corner_normals: np.ndarray, size: int
) -> Texels:
    """From each face's corners: in the texture (F, 3, 2), in space and their normals (F, 3, 3)."""
    gaps = np.full((size, size), _OVERHANG, np.float32)
    values = np.zeros((size, size, 6), np.float32)
    attributes = np.concatenate([corners, corner_normals], axis=2, dtype=np.float32)
    _rasterise(places.astype(np.float64) * size - 0.5, attributes, gaps, values)
    used = gaps < _OVERHANG
    points, normals = map(np.ascontiguousarray, np.hsplit(values[used], 2))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-9)
    return Texels(used, points, normals)


def padded_image(used: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Every other texel repeats the nearest used one, so that filtering shows no seams."""
    image = np.zeros((*used.shape, 3), np.uint8)
    image[used] = colours
    rows, columns = distance_transform_edt(~used, return_distances=False, return_indices=True)
    return image[rows, columns]


@inline
def _edge(start: np.ndarray, end: np.ndarray, x: float, y: float) -> float:
    """Twice the signed area of the triangle that an edge makes with a point."""
    return (end[0] - start[0]) * (y - start[1]) - (end[1] - start[1]) * (x - start[0])


@inline
def _length(start: np.ndarray, end: np.ndarray) -> float:
    return math.hypot(end[0] - start[0], end[1] - start[1])


@kernel
def _rasterise(
    places: np.ndarray, attributes: np.ndarray, gaps: np.ndarray, values: np.ndarray
) -> None:
    """Interpolate the corners' attributes. A texel goes to the face that it is least outside."""
    last = len(gaps) - 1
    for face in range(len(places)):
        a, b, c = places[face, 0], places[face, 1], places[face, 2]
        area = _edge(a, b, c[0], c[1])
        if not abs(area) > 1e-9:
            continue
        altitude_a = abs(area) / _length(b, c)
        altitude_b = abs(area) / _length(c, a)
        altitude_c = abs(area) / _length(a, b)
        left = max(math.floor(min(a[0], b[0], c[0])), 0)
        right = min(math.ceil(max(a[0], b[0], c[0])), last)
        top = max(math.floor(min(a[1], b[1], c[1])), 0)
        bottom = min(math.ceil(max(a[1], b[1], c[1])), last)
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                weight_a = _edge(b, c, x, y) / area
                weight_b = _edge(c, a, x, y) / area
                weight_c = 1 - weight_a - weight_b
                gap = -min(weight_a * altitude_a, weight_b * altitude_b, weight_c * altitude_c)
                if gap >= gaps[y, x]:
                    continue
                gaps[y, x] = gap
                weight_a = max(weight_a, 0.0)
                weight_b = max(weight_b, 0.0)
                weight_c = max(weight_c, 0.0)
                for channel in range(values.shape[2]):
                    total = weight_a * attributes[face, 0, channel]
                    total += weight_b * attributes[face, 1, channel]
                    total += weight_c * attributes[face, 2, channel]
                    values[y, x, channel] = total / (weight_a + weight_b + weight_c)
