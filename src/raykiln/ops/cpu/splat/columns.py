"""Turning 16 rows of a table into 16 columns, so that each lane holds one splat, and back.

A *square* is a scratch array of 16 vectors. Transposing it takes two passes, each of which deals
four vectors out among four others.
"""

import numpy as np

from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.simd import LANES, Vec, join, load, picker, read, store

Vec3 = tuple[Vec, Vec, Vec]

_evens = picker(range(0, 2 * LANES, 2))
_odds = picker(range(1, 2 * LANES, 2))


def aligned_zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Starts on a cache line, as NumPy's own arrays do not. A vector across two costs double."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


@inline
def column(square: np.ndarray, number: int) -> Vec:
    return load(square, number * LANES, LANES)


@inline
def columns3(square: np.ndarray, first: int) -> Vec3:
    return column(square, first), column(square, first + 1), column(square, first + 2)


@inline
def set_column(square: np.ndarray, number: int, values: Vec) -> None:
    store(square, number * LANES, values)


@inline
def set_columns3(square: np.ndarray, first: int, values: Vec3) -> None:
    set_column(square, first, values[0])
    set_column(square, first + 1, values[1])
    set_column(square, first + 2, values[2])


@inline
def _deal(a: Vec, b: Vec, c: Vec, d: Vec, square: np.ndarray, first: int, stride: int) -> None:
    """Of the 64 values in a, b, c and d, every fourth goes to one vector of the square."""
    even = join(_evens(join(a, b)), _evens(join(c, d)))
    odd = join(_odds(join(a, b)), _odds(join(c, d)))
    set_column(square, first, _evens(even))
    set_column(square, first + stride, _evens(odd))
    set_column(square, first + 2 * stride, _odds(even))
    set_column(square, first + 3 * stride, _odds(odd))


@inline
def _deal_in_place(square: np.ndarray, first: int, stride: int) -> None:
    a = column(square, first)
    b = column(square, first + stride)
    c = column(square, first + 2 * stride)
    d = column(square, first + 3 * stride)
    _deal(a, b, c, d, square, first, stride)


@routine
def transpose(square: np.ndarray) -> None:
    for first in range(0, LANES, 4):
        _deal_in_place(square, first, 1)
    for first in range(4):
        _deal_in_place(square, first, 4)


@routine
def read_columns(table: np.ndarray, numbers: np.ndarray, start: int, square: np.ndarray) -> None:
    """Fill `square` with table[numbers, start : start + 16], transposed."""
    width = table.shape[1]
    for first in range(0, LANES, 4):
        a = load(table, read(numbers, first) * width + start, LANES)
        b = load(table, read(numbers, first + 1) * width + start, LANES)
        c = load(table, read(numbers, first + 2) * width + start, LANES)
        d = load(table, read(numbers, first + 3) * width + start, LANES)
        _deal(a, b, c, d, square, first, 1)
    for first in range(4):
        _deal_in_place(square, first, 4)


@inline
def fold(a: Vec, b: Vec) -> Vec:
    """The sums of neighbouring lanes: a's in the low half, and b's in the high one.

    Four levels of folds give the totals of 16 vectors for little more than the cost of four.
    """
    return _evens(join(a, b)) + _odds(join(a, b))
