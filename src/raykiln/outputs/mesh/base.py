"""A flat base for a closed mesh to stand on. The grid's z axis is up; a *layer* is one z."""

import numpy as np

from raykiln.outputs.mesh.grid import BLOCK, SparseGrid

_BASE_AREA = 0.1
"""A base that is this fraction of the widest layer is enough to stand on."""
_DEEPEST_CUT = 0.04
"""Of the subject's height. A table's legs must not be cut off in search of a wider base."""
_GROUND_AT_WALLS = 0.05
"""A layer that touches more of the box's walls than this is still in the ground."""
_WALL_INSET = 0.025
"""Of the box's side. Smoothing wears the ground away right by the walls."""
_STEADY_AREA = 0.98
_THICKEST_GROUND = 0.25
"""Of the box's height."""


def cut_base(samples: SparseGrid, on_ground: bool) -> float:
    """Empty all that lies under the base, and any ground. Gives the base's height."""
    grid = samples.grid
    areas, at_walls = _measure_layers(samples)
    solid = np.flatnonzero(areas)
    if not len(solid):
        return float(grid.origin[2])
    lowest = solid[0]
    if on_ground:
        lowest = _above_ground(areas, at_walls, lowest, round(_THICKEST_GROUND * grid.shape[2]))
    deepest = lowest + round(_DEEPEST_CUT * (solid[-1] - lowest))
    wide_enough = np.flatnonzero(areas[lowest:] >= _BASE_AREA * areas[lowest:].max(initial=0))
    first_kept = min(lowest + wide_enough.min(initial=len(areas)), max(deepest, lowest))

    for key, block in samples.blocks.items():
        if (below := first_kept - BLOCK * key[2]) > 0:
            samples.blocks[key] = block.copy()
            samples.blocks[key][..., :below] = -1
    return float(grid.origin[2] + grid.voxel * (first_kept - 0.5))


def flattened(vertices: np.ndarray, height: float, tolerance: float) -> np.ndarray:
    """The vertices, with all that are under `height` + `tolerance` moved to that height."""
    vertices = vertices.copy()
    vertices[vertices[:, 2] < height + tolerance, 2] = height
    return vertices


def _above_ground(areas: np.ndarray, at_walls: np.ndarray, lowest: int, highest: int) -> int:
    """The first layer that is clear of the ground, looking no higher than `highest`."""
    off_walls = np.flatnonzero(at_walls[lowest : highest + 1] < _GROUND_AT_WALLS)
    first = lowest + (off_walls[0] if len(off_walls) else 0)
    # The ground's last bumps dwindle from layer to layer, much faster than most subjects narrow.
    is_steady = areas[2:] >= _STEADY_AREA * areas[:-2]
    steady = np.flatnonzero(is_steady[first : first + highest // 3 + 1])
    return int(first + 1 + (steady[0] if len(steady) else 0))


def _measure_layers(samples: SparseGrid) -> tuple[np.ndarray, np.ndarray]:
    """For each layer, its solid samples, and the fraction of those by the walls that are solid."""
    grid = samples.grid
    areas, at_walls = np.zeros((2, BLOCK * grid.blocks[2]))
    insets = np.ceil(_WALL_INSET * grid.shape)
    walls_x, walls_y, _ = np.stack([insets, grid.shape - 1 - insets], axis=1)
    for key, block in samples.blocks.items():
        x, y, layers = (BLOCK * place + np.arange(BLOCK) for place in key)
        by_wall = np.isin(x, walls_x)[:, None] | np.isin(y, walls_y)
        solid = block > 0
        areas[layers] += solid.sum((0, 1))
        at_walls[layers] += solid[by_wall].sum(0)
    return areas, at_walls / (2 * grid.shape[:2].sum())
