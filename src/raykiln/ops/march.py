"""Marching: which of a ray's march steps land in occupied cells. All is in local space.

The grid of occupancy bits is from Müller et al., "Instant Neural Graphics Primitives" (2022).

A ray has one candidate sample in each march step k, at
t = enter + edges[k] + jitter·(edges[k + 1] - edges[k]), where `enter` is its distance to the box.
Since `edges` is a table, the march steps may grow with distance in any way.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend

MAX_STEPS = 4096
BRICK = 8
"""Cells are numbered brick by brick, so that the 8³ bits of one are a cache line."""


@dataclass(frozen=True)
class MarchGrid:
    edges: Tensor
    """(steps + 1,), rising."""
    box: Tensor
    """(2, 3): the low and high corners between which rays are marched."""
    shell: float
    """Of the contraction; 0 for a bounded scene."""
    resolution: int
    occupied: Tensor
    """int32 (resolution³ / 32,): bit c % 32 of word c // 32 is that of cell c."""

    def __post_init__(self) -> None:
        check("edges", self.edges, (None,))
        if not 1 <= self.steps <= MAX_STEPS:
            raise ValueError(f"a march grid has 1 to {MAX_STEPS} steps, not {self.steps}")
        if self.resolution % BRICK or not 0 < self.resolution <= 1024:
            raise ValueError(f"resolution must be a multiple of {BRICK} up to 1024")
        check("box", self.box, (2, 3))
        check("occupied", self.occupied, (self.resolution**3 // 32,), torch.int32)

    @property
    def steps(self) -> int:
        return len(self.edges) - 1

    def contains(self, unit: Tensor) -> Tensor:
        """Whether points (..., 3) of the unit cube are in occupied cells."""
        scaled = (unit * self.resolution).nan_to_num_(0.0).clamp_(0, self.resolution - 1)
        cells = cell_numbers(scaled.int(), self.resolution)
        return (self.occupied[cells >> 5] >> (cells & 31) & 1).bool()


def cell_numbers(coordinates: Tensor, resolution: int) -> Tensor:
    """The number of each cell (..., 3)."""
    bricks = resolution // BRICK
    bx, by, bz = (coordinates >> 3).unbind(-1)
    x, y, z = (coordinates & 7).unbind(-1)
    return ((bz * bricks + by) * bricks + bx) << 9 | z << 6 | y << 3 | x


def cell_coordinates(cells: Tensor, resolution: int) -> Tensor:
    """The inverse of `cell_numbers`: (N, 3) from (N,)."""
    bricks = resolution // BRICK
    brick = cells >> 9
    row = brick // bricks
    layer = row // bricks
    x = (brick - row * bricks) << 3 | cells & 7
    y = (row - layer * bricks) << 3 | cells >> 3 & 7
    return torch.stack([x, y, layer << 3 | cells >> 6 & 7]).T


class Samples(NamedTuple):
    """The samples of many rays, ray by ray and front to back."""

    offsets: Tensor
    """int64 (R + 1,): ray r has the samples from offsets[r] up to offsets[r + 1]."""
    steps: Tensor
    """int64 (N,): the step k of each."""


def check_rays(rays: Rays, jitter: Tensor, spans: Tensor) -> None:
    check("origins", rays.origins, (None, 3))
    count = len(rays.origins)
    check("directions", rays.directions, (count, 3))
    check("jitter", jitter, (count,))
    check("spans", spans, (count, 2))


def march(
    rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid, backend: Backend
) -> Samples:
    """`jitter` (R,) is in [0, 1). Only samples with spans[r, 0] < t < spans[r, 1] are kept."""
    check_rays(rays, jitter, spans)
    return twin(backend, "march").march(rays, jitter, spans, march_grid)
