"""The multiresolution hash encoding of Müller et al. 2022 ("Instant Neural Graphics Primitives").

A block is (points, levels, 4), so that an entry of the table is one 16-byte access.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import block_count, block_size, launch, own_items
from raykiln.ops.cuda.space import clamp_unit
from raykiln.ops.cuda.vectors import load_vector
from raykiln.ops.hashgrid import FEATURES, GridLayout

_POINTS = block_size(32)


@functools.lru_cache(maxsize=16)
def level_rows(layout: GridLayout, device: torch.device) -> Tensor:
    """`layout.rows` on a device, copied once. The levels that pad the block are zeros."""
    padded = layout.rows.new_zeros(padded_levels(layout), layout.rows.shape[1])
    padded[: layout.levels] = layout.rows
    return padded.to(device)


def padded_levels(layout: GridLayout) -> int:
    return triton.next_power_of_2(layout.levels)


class _Cell(NamedTuple):
    """The cell that each point is in at each level. All broadcast to (points, levels, 1)."""

    number: tl.tensor
    y_stride: tl.tensor
    z_stride: tl.tensor
    index_mask: tl.tensor
    level_start: tl.tensor
    within: tl.tuple
    """Where the point is in the cell, from 0 to 1 along each axis."""


@triton.jit
def _find_cell(rows: tl.tensor, unit: tl.tuple, PADDED: tl.constexpr) -> _Cell:
    row = rows + 6 * tl.arange(0, PADDED)[None, :, None]
    scale = tl.maximum(tl.load(row) - 1, 0).to(tl.float32)
    y_stride = tl.load(row + 1)
    z_stride = tl.load(row + 2)
    x = clamp_unit(unit[0])[:, None, None] * scale + 0.5
    y = clamp_unit(unit[1])[:, None, None] * scale + 0.5
    z = clamp_unit(unit[2])[:, None, None] * scale + 0.5
    # This wraps round on fine levels, which leaves the bits under the mask as they should be.
    number = x.to(tl.int32) + y.to(tl.int32) * y_stride + z.to(tl.int32) * z_stride
    within = x - tl.floor(x), y - tl.floor(y), z - tl.floor(z)
    return _Cell(number, y_stride, z_stride, tl.load(row + 3), tl.load(row + 4), within)


@triton.jit
def _edge(cell: _Cell, edge: tl.tensor) -> tl.tuple:
    """One of the cell's four edges along x, whose two ends are neighbours in the table.

    Gives the offsets (points, levels, 4) of its first end, and the weights of both ends.
    """
    x, y, z = cell.within
    j = edge % 2
    k = edge // 2
    entry = (cell.number + j * cell.y_stride + k * cell.z_stride) & cell.index_mask
    weight = tl.where(j > 0, y, 1 - y) * tl.where(k > 0, z, 1 - z)
    offsets = (cell.level_start + entry) * 4 + tl.arange(0, 4)[None, None, :]
    return offsets, weight * (1 - x), weight * x


@triton.jit
def encode(
    table: tl.tensor,
    rows: tl.tensor,
    unit: tl.tuple,
    mask: tl.tensor,
    LEVELS: tl.constexpr,
    PADDED: tl.constexpr,
) -> tl.tensor:
    """(N, 4 × PADDED). Masked points and the padding are zeros."""
    cell = _find_cell(rows, unit, PADDED)
    wanted = mask[:, None, None] & (tl.arange(0, PADDED) < LEVELS)[None, :, None]
    features = tl.full((mask.shape[0], PADDED, 4), 0.0, tl.float32)
    for edge in tl.static_range(4):
        offsets, first_weight, second_weight = _edge(cell, edge)
        features += tl.load(table + offsets, wanted, other=0.0) * first_weight
        features += tl.load(table + offsets + 4, wanted, other=0.0) * second_weight
    return tl.reshape(features, (mask.shape[0], 4 * PADDED))


@triton.jit(do_not_specialize=["points", "count"])
def _encode_kernel(
    points: tl.tensor,
    count: tl.tensor,
    table: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    LEVELS: tl.constexpr,
    PADDED: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    point = own_items(POINTS)
    real = point < count
    features = encode(table, rows, load_vector(points + 3 * point, real), real, LEVELS, PADDED)
    column = tl.arange(0, 4 * PADDED)[None, :]
    wanted = real[:, None] & (column < 4 * LEVELS)
    tl.store(out + point[:, None] * (4 * LEVELS) + column, features, wanted)


@triton.jit(do_not_specialize=["filled", "capacity"])
def _scatter_kernel(
    points: tl.tensor,
    feature_gradients: tl.tensor,
    filled: tl.tensor,
    capacity: tl.tensor,
    rows: tl.tensor,
    table_gradient: tl.tensor,
    LEVELS: tl.constexpr,
    PADDED: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    point = own_items(POINTS)
    count = tl.minimum(tl.load(filled), capacity)
    if tl.program_id(0) * POINTS < count:
        real = point < count
        x = tl.load(points + point, real, other=0.0)
        y = tl.load(points + point + capacity, real, other=0.0)
        z = tl.load(points + point + capacity + capacity, real, other=0.0)
        level = tl.arange(0, PADDED)[None, :, None].to(tl.int64)
        wanted = real[:, None, None] & (level < LEVELS)
        source = (level * capacity + point[:, None, None]) * 4 + tl.arange(0, 4)[None, None, :]
        gradient = tl.load(feature_gradients + source, wanted, other=0.0)
        cell = _find_cell(rows, (x, y, z), PADDED)
        for edge in tl.static_range(4):
            offsets, first_weight, second_weight = _edge(cell, edge)
            target = table_gradient + offsets
            tl.atomic_add(target, gradient * first_weight, wanted, sem="relaxed")
            tl.atomic_add(target + 4, gradient * second_weight, wanted, sem="relaxed")


def scatter(
    points: Tensor, features: Tensor, count: Tensor, layout: GridLayout, gradient: Tensor
) -> None:
    """Add one part of a `SampleGradients` to the table's `gradient`."""
    capacity = points.shape[1]
    rows = level_rows(layout, points.device)
    launch(
        _scatter_kernel,
        block_count(capacity, _POINTS),
        points=points,
        feature_gradients=features,
        filled=count,
        capacity=capacity,
        rows=rows,
        table_gradient=gradient,
        LEVELS=layout.levels,
        PADDED=len(rows),
        POINTS=_POINTS,
    )


def forward(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    rows = level_rows(layout, points.device)
    out = points.new_empty(len(points), layout.width)
    launch(
        _encode_kernel,
        block_count(len(points), _POINTS),
        points=points,
        count=len(points),
        table=table.detach(),
        rows=rows,
        out=out,
        LEVELS=layout.levels,
        PADDED=len(rows),
        POINTS=_POINTS,
    )
    return out


def backward(points: Tensor, gradient: Tensor, layout: GridLayout) -> Tensor:
    result = gradient.new_zeros(layout.entries, FEATURES)
    by_level = gradient.view(len(points), layout.levels, FEATURES).transpose(0, 1).contiguous()
    count = points.new_full((1,), len(points), dtype=torch.int32)
    scatter(points.T.contiguous(), by_level, count, layout, result)
    return result
