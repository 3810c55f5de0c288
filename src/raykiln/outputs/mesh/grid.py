"""A sparse grid of samples, kept in blocks, and its zero surface.

The surface comes from marching cubes (Lorensen and Cline 1987; Lewiner et al. 2003).

Values are positive inside the surface and negative outside; NaN is unknown. Each sample is
computed once, so that neighbouring blocks agree exactly on the face that they share.

A grid may be turned in the world. *Box coordinates* are measured along the grid's own axes.
"""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import gaussian_filter

from raykiln.geometry.upright_box import UprightBox
from raykiln.runtime.progress import track

BLOCK = 32
Key = tuple[int, ...]
"""A block's place: its first sample's index, over BLOCK."""

_CORNERS = list(itertools.product((0, 1), repeat=3))
_NEAREST_ZERO = 2e-3
"""No sample lies on the surface, where several vertices would fall on one point."""


@dataclass(frozen=True)
class Grid:
    origin: np.ndarray
    """The first sample, in box coordinates."""
    voxel: float
    shape: np.ndarray
    """Samples along x, y and z."""
    axes: np.ndarray = field(default_factory=lambda: np.eye(3))
    """(3, 3): each row is one of the grid's axes, in the world."""

    @classmethod
    def within(cls, box: UprightBox, resolution: int) -> "Grid":
        axes = np.array(box.axes)
        axes[0] *= np.sign(np.linalg.det(axes))  # a mirrored grid would turn the mesh inside out
        voxel = max(box.size) / resolution
        cells = np.floor(np.array(box.size) / voxel + 1e-6).astype(np.int64)
        return cls(axes @ box.centre - cells * voxel / 2, voxel, cells + 1, axes)

    @property
    def blocks(self) -> np.ndarray:
        return -(-self.shape // BLOCK)

    def points(self, key: Key, stride: int = 1, rim: int = 0) -> np.ndarray:
        """float32 (N, 3): a block's samples in the world, and `rim` more strides on each side."""
        steps = np.arange(-rim * stride, BLOCK + rim * stride, stride)
        x, y, z = self.origin[:, None] + self.voxel * (BLOCK * np.array(key)[:, None] + steps)
        points = np.empty((len(x), len(y), len(z), 3), np.float32)
        points[..., 0] = x[:, None, None]
        points[..., 1] = y[:, None]
        points[..., 2] = z
        return self.to_world(points.reshape(-1, 3))

    def to_world(self, vectors: np.ndarray) -> np.ndarray:
        """float32 (N, 3), from box coordinates."""
        return vectors @ self.axes.astype(np.float32)


@dataclass(frozen=True)
class SparseGrid:
    grid: Grid
    closed: bool
    """Whether all else, the grid's own faces included, is outside. If not, it is unknown."""
    blocks: dict[Key, np.ndarray] = field(default_factory=dict)

    @property
    def _elsewhere(self) -> float:
        return -1.0 if self.closed else np.nan

    def put(self, key: Key, values: np.ndarray) -> None:
        """Keep the values, clipped to [-1, 1], of the points of `grid.points(key)`."""
        block = np.copysign(np.abs(values).clip(_NEAREST_ZERO, 1), values)
        block = block.reshape(BLOCK, BLOCK, BLOCK)
        for axis, place in enumerate(key):
            slabs = np.moveaxis(block, axis, 0)
            slabs[self.grid.shape[axis] - self.closed - place * BLOCK :] = self._elsewhere
            if self.closed and place == 0:
                slabs[0] = self._elsewhere
        if block.min() == block.max():
            self.blocks[key] = np.broadcast_to(np.float16(block.flat[0]), block.shape)
        else:
            self.blocks[key] = block.astype(np.float16)

    def blurred(self, sigma: float) -> "SparseGrid":
        """By a Gaussian of `sigma` samples. Every block must be there, with nothing unknown."""
        halo = min(math.ceil(2.5 * sigma), BLOCK)
        result = SparseGrid(self.grid, self.closed)
        for key in track(list(self.blocks), "Smoothing"):
            cube = self._with_halo(key, halo)
            if cube.min() < cube.max():
                cube = gaussian_filter(cube, sigma, radius=halo)
            result.put(key, cube[halo:-halo, halo:-halo, halo:-halo])
        return result

    def _with_halo(self, key: Key, halo: int) -> np.ndarray:
        """A block, and `halo` layers of the blocks on every side."""
        parts = {-1: slice(BLOCK - halo, None), 0: slice(None), 1: slice(halo)}
        missing = np.broadcast_to(self._elsewhere, (BLOCK,) * 3)

        def part(x: int, y: int, z: int) -> np.ndarray:
            block = self.blocks.get((key[0] + x, key[1] + y, key[2] + z), missing)
            return block[parts[x], parts[y], parts[z]].astype(np.float32)

        return np.block([[[part(x, y, z) for z in parts] for y in parts] for x in parts])

    def _cells(self, key: Key) -> np.ndarray:
        """A block, and the first layer of each block after it."""
        cube = np.full((BLOCK + 1,) * 3, self._elsewhere, np.float32)
        for corner in _CORNERS:
            block = self.blocks.get(tuple(map(sum, zip(key, corner, strict=True))))
            if block is not None:
                target = tuple(BLOCK if after else slice(BLOCK) for after in corner)
                cube[target] = block[tuple(0 if after else slice(None) for after in corner)]
        return cube

    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        """float32 (V, 3) in box coordinates, and int32 (F, 3), anticlockwise from outside."""
        before = np.array(list(self.blocks)).reshape(-1, 1, 3) - _CORNERS
        keys = np.unique(before.reshape(-1, 3).clip(min=0), axis=0)
        vertices = [np.empty((0, 3))]
        faces = [np.empty((0, 3), np.int32)]
        count = 0
        for key in track(keys, "Marching cubes"):
            if found := _march(self._cells(tuple(key.tolist()))):
                block_vertices, block_faces = found
                vertices.append(block_vertices + BLOCK * key.astype(np.float64))
                faces.append(block_faces + count)
                count += len(block_vertices)
        indices, triangles = _weld(np.concatenate(vertices), np.concatenate(faces))
        return (self.grid.origin + self.grid.voxel * indices).astype(np.float32), triangles


def _march(cube: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    from skimage.measure import marching_cubes

    if not ((cube > 0).any() and (cube < 0).any()):
        return None
    unknown = np.isnan(cube)
    cube[unknown] = -1
    vertices, faces, _, _ = marching_cubes(cube, 0, gradient_direction="ascent")
    if unknown.any():
        cells = np.minimum(vertices[faces].min(1).astype(np.int32), BLOCK - 1)
        faces = faces[~np.any([unknown[*(cells + corner).T] for corner in _CORNERS], axis=0)]
    return vertices, faces.astype(np.int32)


def _weld(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the copies of each vertex on a face between blocks, and drop unused vertices."""
    shared = np.flatnonzero((vertices % BLOCK == 0).any(1))
    _, firsts, copies = np.unique(vertices[shared], axis=0, return_index=True, return_inverse=True)
    originals = np.arange(len(vertices), dtype=np.int32)
    originals[shared] = shared[firsts[copies.ravel()]]
    return compact(vertices, originals[faces])


def compact(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Only the vertices that the faces use."""
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    return vertices[used], (used.cumsum(dtype=np.int32) - 1)[faces]
