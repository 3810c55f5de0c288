"""Voxels by Morton code, three bits a level, in which order neighbours stay close in memory."""

import numpy as np
import torch
from torch import Tensor

MAX_LEVELS = 10
"""Codes are int32."""

_Z_BITS = sum(8**level for level in range(MAX_LEVELS))
_HALF_LEVELS = MAX_LEVELS // 2
_HALF_CODES = torch.arange(8**_HALF_LEVELS, dtype=torch.int32)[:, None]
_HALF_COORDINATES = torch.stack(
    [(_HALF_CODES >> 3 * bit >> torch.tensor([2, 1, 0]) & 1) << bit for bit in range(_HALF_LEVELS)]
).sum(0, dtype=torch.int32)


def coordinates(codes: Tensor) -> Tensor:
    """int32 (N, 3): the x, y and z of voxels."""
    fine = codes & 8**_HALF_LEVELS - 1
    coarse = codes >> 3 * _HALF_LEVELS
    return _HALF_COORDINATES.index_select(0, fine).add_(
        _HALF_COORDINATES.index_select(0, coarse), alpha=2**_HALF_LEVELS
    )


def codes_of(mask: Tensor) -> Tensor:
    """The ascending codes of the voxels that are set in a boolean cube, indexed [x, y, z]."""
    steps = torch.arange(len(mask), dtype=torch.int32)
    spread = sum((steps >> bit & 1) << 3 * bit for bit in range(MAX_LEVELS))
    x, y, z = (torch.as_tensor(spread)[axis] for axis in mask.nonzero().unbind(1))
    return torch.from_numpy(np.sort((x << 2 | y << 1 | z).numpy()))


def one_before_in_z(codes: Tensor) -> Tensor:
    """The codes of the voxels at z - 1. At z = 0, it wraps round to the last that a code holds."""
    return ((codes & _Z_BITS) - 1) & _Z_BITS | codes & ~_Z_BITS


def subdivide(codes: Tensor, levels: int = 1) -> Tensor:
    """The voxels that lie `levels` further down inside these."""
    return (codes[:, None] << 3 * levels | torch.arange(8**levels, dtype=torch.int32)).flatten()


def build_cells(codes: Tensor, levels: int) -> Tensor:
    """The cells of a tree whose leaf i is the voxel codes[i]. Codes ascend, and none repeats."""
    if not len(codes):
        return torch.zeros(1, 8, dtype=torch.int32)
    tables = []
    for _ in range(levels):
        parents, rows = torch.unique_consecutive(codes >> 3, return_inverse=True)
        table = torch.zeros(len(parents), 8, dtype=torch.int32)
        table[rows, codes & 7] = torch.arange(1, len(codes) + 1, dtype=torch.int32)
        tables.append(table)
        codes = parents
    last_node = -1
    for table in reversed(tables[1:]):
        last_node += len(table)
        table += (table > 0) * last_node
    tables[0].neg_()
    return torch.cat(tables[::-1])
