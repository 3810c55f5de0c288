"""Voxels by Morton code, three bits a level, in which order neighbours stay close in memory."""

import torch
from torch import Tensor

MAX_LEVELS = 10
"""Codes are int32."""

_GATHER_BITS = ((2, 0x030C30C3), (4, 0x0300F00F), (8, 0x030000FF), (16, 0x000003FF))


def coordinates(codes: Tensor) -> Tensor:
    """int32 (N, 3): the x, y and z of voxels."""
    bits = torch.stack([codes >> 2, codes >> 1, codes], dim=-1) & 0x09249249
    for shift, mask in _GATHER_BITS:
        bits = (bits | bits >> shift) & mask
    return bits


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
