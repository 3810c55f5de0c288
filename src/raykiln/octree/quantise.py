"""Codebooks by rounding to a lattice, which takes one pass and leaves the rest to deflate.

Leaves that matter less are rounded to coarser lattices. Each is a part of the finest, so that
most leaves share a few rows, and those rows get the smallest numbers.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from raykiln.octree.npz import CODEBOOK_ROWS

_AXES = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
"""Grey, and two axes of hue. Shading and highlights vary along the first alone."""
_HALF_WIDTH = 127
"""The lattice is 255 points across, so that a table can list them all."""
_DEAD_ZONE = 0.1
"""Rounding leans this far towards zero, which costs less error than it saves in bytes."""


def quantise_term(colours: Tensor, spacing: float, multiples: Tensor) -> tuple[Tensor, Tensor]:
    """A float16 codebook (CODEBOOK_ROWS, 3), and each of the `colours` (L, 3) as a uint16 row.

    Colour i is rounded to `spacing` × multiples[i], a power of two. The finest spacings are doubled
    until the rows suffice.
    """
    colours = colours.float()
    turned = _AXES @ colours.T
    signs = turned.sign()
    sizes = turned.abs_()
    largest = np.quantile(sizes[:, :: len(colours) // 2**16 + 1], 0.9999)
    finest = 2.0 ** math.ceil(math.log2(max(largest / spacing / _HALF_WIDTH, 1)))
    while True:
        own_multiples = multiples.clamp_min(finest)
        rounded = (
            (sizes / (spacing * own_multiples))
            .add_(0.5 - _DEAD_ZONE)
            .floor_()
            .mul_(own_multiples / finest)
        )
        x, y, z = rounded.clamp_max_(_HALF_WIDTH).mul_(signs)
        points = (x * 2**16 + y * 2**8 + z).int().add_(2**23).numpy()
        used, counts = np.unique(points, return_counts=True)
        if len(used) <= CODEBOOK_ROWS:
            break
        finest *= 2
    row_of_point = np.zeros(2**24, np.uint16)
    row_of_point[used[np.argsort(-counts, kind="stable")]] = np.arange(len(used))
    rows = torch.from_numpy(row_of_point.take(points)).int()
    weights = multiples.double() ** -2
    *sums, total = (rows.bincount(weights * value) for value in (*colours.T, 1))
    codebook = pad(torch.stack(sums, dim=1) / total[:, None], (0, 0, 0, CODEBOOK_ROWS - len(used)))
    return codebook.half(), rows.to(torch.uint16)


def round_density(density: Tensor, octaves: Tensor | float) -> Tensor:
    """To whole multiples of `octaves` in its logarithm."""
    return torch.exp2((density.log2() / octaves).round() * octaves)
