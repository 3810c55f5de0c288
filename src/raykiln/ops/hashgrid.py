"""Multiresolution hash encoding: Müller et al., "Instant Neural Graphics Primitives" (2022).

A vertex (x, y, z) of a level has the index (x + y·a + z·b) & mask. Coarse levels are dense: a and
b are strides. On fine levels they scatter the rows over the table. The paper's hash is an
exclusive or. Ours is a sum, so that neighbours along x are neighbours in memory, and one load
fetches two corners of a cell.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend

FEATURES = 4
"""For each level."""

# Powers of the plastic number are the hardest pair to approximate by fractions, so the vertices
# that share an entry lie far apart.
PLASTIC = 1.324717957244746


@dataclass(frozen=True)
class GridLayout:
    levels: int
    log2_entries: int
    coarsest: int
    finest: int

    def __post_init__(self) -> None:
        if self.levels not in (4, 8, 12, 16):
            raise ValueError(f"levels must be 4, 8, 12 or 16, not {self.levels}")
        if not (4 <= self.log2_entries <= 24 and 2 <= self.coarsest <= self.finest <= 2**16):
            raise ValueError(f"{self} is out of range")

    @property
    def width(self) -> int:
        return self.levels * FEATURES

    @cached_property
    def rows(self) -> Tensor:
        """int32 (levels, 6): cells along a side, a, b, mask, first entry, entry count."""
        limit = 2**self.log2_entries
        start = 0
        rows = []
        for level in range(self.levels):
            growth = (self.finest / self.coarsest) ** (level / (self.levels - 1))
            cells = round(self.coarsest * growth)
            side = cells + 1
            if side**3 <= limit:
                a = side
                b = side**2
                mask = 2**31 - 1
                count = side**3
            else:  # one spare entry, for the neighbour of the last
                a = round(limit / PLASTIC)
                b = round(limit / PLASTIC**2)
                mask = limit - 1
                count = limit + 1
            count += -count % 4  # whole cache lines
            rows.append((cells, a, b, mask, start, count))
            start += count
        return torch.tensor(rows, dtype=torch.int32)

    @cached_property
    def entries(self) -> int:
        return int(self.rows[:, 5].sum())


def hash_encode(
    points: Tensor, table: Tensor, layout: GridLayout, backend: Backend, point_levels: int = 16
) -> Tensor:
    """Features (N, levels·4) at `points` (N, 3), from `table` (entries, 4).

    Points are clamped to the unit cube, and NaN counts as 0. Their own gradient comes through the
    coarsest `point_levels` levels alone.
    """
    check("points", points, (None, 3))
    check("table", table, (layout.entries, FEATURES))
    return _Encode.apply(points, table, layout, twin(backend, "hashgrid"), point_levels)


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, points: Tensor, table: Tensor, layout: GridLayout, op: Any, point_levels: int
    ) -> Tensor:
        context.save_for_backward(points, table)
        context.point_levels = point_levels
        context.layout = layout
        context.op = op
        return op.forward(points, table, layout)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        points, table = context.saved_tensors
        layout = context.layout
        by_points = None
        if context.needs_input_grad[0]:
            coarse = gradient[:, : context.point_levels * FEATURES]
            by_points = twin("reference", "hashgrid").point_gradients(points, table, coarse, layout)
        by_table = context.op.backward(points, gradient.contiguous(), layout)
        return by_points, by_table, None, None, None
