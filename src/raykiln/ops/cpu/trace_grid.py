"""A grid over the top of an octree, which saves most of the descent and jumps over empty space.

There is one grid for each octant of directions, mirrored so that its rays go up every axis. An
entry is the node that covers its cell, or minus the side of the empty cube that starts there.
"""

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu.jit import array, kernel
from raykiln.runtime.threads import run_parts

GRID_LEVELS = 7
# A jump can change where a ray enters a leaf by up to one `TraceTree.step`.
# That must stay unnoticeable.
LONGEST_STEP_FOR_JUMPS = 1e-4


@kernel
def _measure_gaps(grid: np.ndarray) -> None:
    """An empty cube is one longer than the shortest of the seven that start just after it."""
    last = len(grid) - 1
    for x in range(last, -1, -1):
        for y in range(last, -1, -1):
            after_x = min(x + 1, last)
            after_y = min(y + 1, last)
            previous = -last
            for z in range(last, -1, -1):
                beside = -last
                if x < last:
                    beside = max(grid[after_x, y, z], grid[after_x, after_y, z])
                if y < last:
                    beside = max(beside, grid[x, after_y, z])
                if grid[x, y, z] < 0:
                    grid[x, y, z] = min(max(beside, previous), 0) - 1
                previous = max(beside, grid[x, y, z])


def index(cells: Tensor, step: float) -> Tensor:
    """int32 (8, side, side, side)"""
    nodes = torch.zeros(1, 1, 1, dtype=torch.int32)
    for _ in range(GRID_LEVELS if step <= LONGEST_STEP_FOR_JUMPS else 0):
        below = cells.index_select(0, nodes.flatten().clamp_min(0)).view(*nodes.shape, 2, 2, 2)
        below = below.masked_fill_(nodes[..., None, None, None] < 0, 0)
        if below.min() < 0 or not below.any():
            break
        side = 2 * len(nodes)
        nodes = below.masked_fill_(below == 0, -1).permute(0, 3, 1, 4, 2, 5).reshape(3 * [side])
    mirrors = [[axis for axis in range(3) if octant & 4 >> axis] for octant in range(8)]
    grids = torch.stack([nodes.flip(axes) for axes in mirrors])
    run_parts(lambda octant: _measure_gaps(array(grids[octant])), 8)
    return grids
