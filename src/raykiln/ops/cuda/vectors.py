"""Vectors and table rows in kernels. Each is a tuple of blocks, with one item in each lane."""

import triton
import triton.language as tl


@triton.jit
def load_vector(address: tl.tensor, mask: tl.tensor) -> tl.tuple:
    x = tl.load(address, mask, other=0.0)
    y = tl.load(address + 1, mask, other=0.0)
    z = tl.load(address + 2, mask, other=0.0)
    return x, y, z


@triton.jit
def load_row(address: tl.tensor, mask: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """The columns of rows that are aligned to 16 bytes, read four at a time."""
    columns: tl.tuple = ()
    for first in tl.static_range(0, COLUMNS, 4):
        four = tl.load(address[:, None] + first + tl.arange(0, 4)[None, :], mask[:, None], 0.0)
        even, odd = tl.split(tl.reshape(four, (address.shape[0], 2, 2)))
        a, c = tl.split(even)
        b, d = tl.split(odd)
        columns += (a, b, c, d)
    return columns


@triton.jit
def store_row(address: tl.tensor, columns: tl.tuple, mask: tl.tensor) -> None:
    """The inverse of `load_row`."""
    for first in tl.static_range(0, len(columns), 4):
        even = tl.join(columns[first], columns[first + 2])
        odd = tl.join(columns[first + 1], columns[first + 3])
        four = tl.reshape(tl.join(even, odd), (address.shape[0], 4))
        tl.store(address[:, None] + first + tl.arange(0, 4)[None, :], four, mask[:, None])


@triton.jit
def vector_at(row: tl.tuple, FIRST: tl.constexpr) -> tl.tuple:
    return row[FIRST], row[FIRST + 1], row[FIRST + 2]


@triton.jit
def scaled(a: tl.tuple, factor: tl.tensor) -> tl.tuple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@triton.jit
def along(origin: tl.tuple, direction: tl.tuple, t: tl.tensor) -> tl.tuple:
    """origin + t × direction"""
    return origin[0] + direction[0] * t, origin[1] + direction[1] * t, origin[2] + direction[2] * t


@triton.jit
def blend(a: tl.tuple, a_factor: tl.tensor, b: tl.tuple, b_factor: tl.tensor) -> tl.tuple:
    return along(scaled(a, a_factor), b, b_factor)


@triton.jit
def dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def cross(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def normalised(a: tl.tuple) -> tl.tuple:
    return scaled(a, tl.rsqrt(tl.maximum(dot(a, a), 1e-36)))


@triton.jit
def dot_each(rows: tl.tuple, a: tl.tuple) -> tl.tuple:
    """A matrix, given as its three rows, times a vector."""
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@triton.jit
def add_totals(out: tl.tensor, blocks: tl.tuple) -> None:
    """Adds the sum of each of up to eight blocks to its own place, with one atomic."""
    place = tl.arange(0, 8)
    sums = tl.full((8,), 0.0, tl.float32)
    for index in tl.static_range(len(blocks)):
        sums = tl.where(place == index, tl.sum(blocks[index], axis=0), sums)
    tl.atomic_add(out + place, sums, sums != 0, sem="relaxed")


@triton.jit
def column_of(values: tl.tensor, labels: tl.tensor, LABEL: tl.constexpr) -> tl.tensor:
    """(N,): the sum of the columns of `values` (N, C) whose label (1, C) is LABEL."""
    return tl.sum(tl.where(labels == LABEL, values, 0.0), axis=1)
