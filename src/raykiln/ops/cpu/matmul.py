"""The one matrix product behind every layer, forward and backward, in register blocks."""

from typing import Any, NamedTuple

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.simd import LANES, Vec, load, read, store

STORE, RELU, GATE, ADD = range(4)
"""What becomes of a result: it is stored, rectified, zeroed where `gate` is not positive, or
added to what is there."""

ROW_MULTIPLE = 8
"""Rows are computed in whole blocks, so buffers are padded to this."""


class Shape(NamedTuple):
    """out[r, c] = Σₖ a[r·row_stride + k·inner_stride] · b[k, c]. Strides let `a` be transposed."""

    rows: int
    inner: int
    columns: int
    row_stride: int
    inner_stride: int


@inline
def _add_outer(sums: Any, a: np.ndarray, at: int, stride: int, b: Vec) -> Any:
    return (
        sums[0] + b * read(a, at),
        sums[1] + b * read(a, at + stride),
        sums[2] + b * read(a, at + 2 * stride),
        sums[3] + b * read(a, at + 3 * stride),
    )


def _blocked_product(rows: int, lanes: int) -> Any:
    """A product in blocks of `rows` (4 or 8) × `lanes`."""

    @inline
    def finish(value: Vec, out: np.ndarray, gate: np.ndarray, at: int, mode: int) -> None:
        if mode == RELU:
            value = simd.at_least(value, 0.0)
        elif mode == GATE:
            value = simd.where(load(gate, at, lanes) > 0.0, value, 0.0)
        elif mode == ADD:
            value += load(out, at, lanes)
        store(out, at, value)

    @routine
    def product(
        a: np.ndarray, b: np.ndarray, out: np.ndarray, gate: np.ndarray, shape: Shape, mode: int
    ) -> None:
        stride = shape.row_stride
        columns = shape.columns
        zero = simd.broadcast(0.0, lanes)
        for column in range(0, columns, lanes):
            for row in range(0, shape.rows, rows):
                top = bottom = (zero, zero, zero, zero)
                for k in range(shape.inner):
                    at = row * stride + k * shape.inner_stride
                    vector = load(b, k * columns + column, lanes)
                    top = _add_outer(top, a, at, stride, vector)
                    if rows == 8:
                        bottom = _add_outer(bottom, a, at + 4 * stride, stride, vector)
                for offset in range(4):
                    at = (row + offset) * columns + column
                    finish(top[offset], out, gate, at, mode)
                    if rows == 8:
                        finish(bottom[offset], out, gate, at + 4 * columns, mode)

    return product


# A core needs eight or more independent sums in flight. 4 × 16 floats is eight AVX2 registers or
# sixteen NEON ones, but only four of AVX-512's, which therefore gets larger blocks.
if simd.WIDE_REGISTERS:
    _wide = _blocked_product(4, 4 * LANES)
    _narrow = _blocked_product(8, LANES)
else:
    _wide = _narrow = _blocked_product(4, LANES)


@inline
def multiply(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, gate: np.ndarray, shape: Shape, mode: int
) -> None:
    """The columns are a multiple of 16. `gate` is laid out like `out`."""
    if shape.columns % (4 * LANES):
        _narrow(a, b, out, gate, shape, mode)
    else:
        _wide(a, b, out, gate, shape, mode)
