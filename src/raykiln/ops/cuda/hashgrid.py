"""Hash encoding. A block is (points, levels, 4), so that an entry is one 16-byte access."""

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import launch, own_items, tile
from raykiln.ops.cuda.space import clamp_unit, load_vector
from raykiln.ops.hashgrid import FEATURES, GridLayout

_POINTS = 32
_rows: dict[tuple, Tensor] = {}


def level_rows(layout: GridLayout, like: Tensor) -> Tensor:
    """`layout.rows` on the device of `like`, copied once. Levels that pad the block are zeros."""
    key = layout, like.device
    if key not in _rows:
        padded = layout.rows.new_zeros(padded_levels(layout), layout.rows.shape[1])
        padded[: layout.levels] = layout.rows
        _rows[key] = padded.to(like.device)
    return _rows[key]


def padded_levels(layout: GridLayout) -> int:
    return triton.next_power_of_2(layout.levels)


@triton.jit
def corners(rows: tl.tensor, unit: tl.tuple, PADDED: tl.constexpr) -> tl.tuple:
    """For each of a cell's 8 corners, offsets (N, PADDED, 4) in the table, and weights."""
    row = rows + 6 * tl.arange(0, PADDED)[None, :, None]
    scale = tl.maximum(tl.load(row) - 1, 0).to(tl.float32)
    a, b, mask, start = tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), tl.load(row + 4)
    x = clamp_unit(unit[0])[:, None, None] * scale + 0.5
    y = clamp_unit(unit[1])[:, None, None] * scale + 0.5
    z = clamp_unit(unit[2])[:, None, None] * scale + 0.5
    # This wraps round on fine levels, which leaves the bits under the mask as they should be.
    index = x.to(tl.int32) + y.to(tl.int32) * a + z.to(tl.int32) * b
    x, y, z = x - tl.floor(x), y - tl.floor(y), z - tl.floor(z)
    feature = tl.arange(0, 4)[None, None, :]
    offsets: tl.tuple = ()
    weights: tl.tuple = ()
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            offset = (start + ((index + j * a + k * b) & mask)) * 4 + feature
            weight = (y if j else 1 - y) * (z if k else 1 - z)
            offsets += (offset, offset + 4)
            weights += (weight * (1 - x), weight * x)
    return offsets, weights


@triton.jit
def encode(
    table: tl.tensor,
    rows: tl.tensor,
    unit: tl.tuple,
    mask: tl.tensor,
    LEVELS: tl.constexpr,
    PADDED: tl.constexpr,
) -> tl.tensor:
    """(N, 4·PADDED). Masked points and the padding are zeros."""
    offsets, weights = corners(rows, unit, PADDED)
    wanted = mask[:, None, None] & (tl.arange(0, PADDED) < LEVELS)[None, :, None]
    features = tl.load(table + offsets[0], wanted, other=0.0) * weights[0]
    for corner in tl.static_range(1, 8):
        features += tl.load(table + offsets[corner], wanted, other=0.0) * weights[corner]
    return tl.reshape(features, (mask.shape[0], 4 * PADDED))


@triton.jit(do_not_specialize=["points", "count"])
def _forward(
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


@triton.jit(do_not_specialize=["counts", "capacity"])
def _scatter(
    points: tl.tensor,
    features: tl.tensor,
    counts: tl.tensor,
    capacity: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    LEVELS: tl.constexpr,
    PADDED: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    point = own_items(POINTS)
    count = tl.minimum(tl.load(counts), capacity)
    if tl.program_id(0) * POINTS < count:
        real = point < count
        x = tl.load(points + point, real, other=0.0)
        y = tl.load(points + point + capacity, real, other=0.0)
        z = tl.load(points + point + capacity + capacity, real, other=0.0)
        level = tl.arange(0, PADDED)[None, :, None].to(tl.int64)
        wanted = real[:, None, None] & (level < LEVELS)
        source = (level * capacity + point[:, None, None]) * 4 + tl.arange(0, 4)[None, None, :]
        gradient = tl.load(features + source, wanted, other=0.0)
        offsets, weights = corners(rows, (x, y, z), PADDED)
        for corner in tl.static_range(8):
            share = gradient * weights[corner]
            tl.atomic_add(out + offsets[corner], share, wanted, sem="relaxed")


def scatter(
    points: Tensor, features: Tensor, count: Tensor, layout: GridLayout, gradient: Tensor
) -> None:
    """Add one part of a `SampleGradients` to the table's `gradient`."""
    capacity, rows = points.shape[1], level_rows(layout, points)
    samples, levels = (points, features, count, capacity), (layout.levels, len(rows))
    launch(_scatter, capacity, tile(_POINTS), *samples, rows, gradient, *levels)


def forward(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    count, rows = len(points), level_rows(layout, points)
    out = points.new_empty(count, layout.width)
    arguments = points, count, table.detach(), rows, out, layout.levels, len(rows)
    launch(_forward, count, tile(_POINTS), *arguments)
    return out


def backward(points: Tensor, gradient: Tensor, layout: GridLayout) -> Tensor:
    result = gradient.new_zeros(layout.entries, FEATURES)
    by_level = gradient.view(len(points), layout.levels, FEATURES).transpose(0, 1).contiguous()
    count = level_rows(layout, points).new_full((1,), len(points))
    scatter(points.T.contiguous(), by_level, count, layout, result)
    return result
