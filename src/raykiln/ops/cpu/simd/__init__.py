"""Explicit SIMD for Numba: vectors of any width, which LLVM maps to AVX-512, AVX2 or NEON.

Vectors take + - * / & | ^ << >> and comparisons, with each other or with a scalar. Memory is
addressed by a flat index into a C-contiguous array, and checked only under NUMBA_BOUNDSCHECK=1.
A `lanes` argument must be a compile-time constant.
"""

# ruff: noqa: F401

from raykiln.ops.cpu.simd.lanes import (
    absolute,
    at_least,
    at_most,
    bits_to_float,
    broadcast,
    float_to_bits,
    floor,
    high_half,
    join,
    low_half,
    lowest_bit,
    mask_bits,
    picker,
    sqrt,
    to_float,
    to_int,
    total,
    where,
)
from raykiln.ops.cpu.simd.memory import (
    gather_where,
    load,
    load_floats,
    prefetch,
    raise_to,
    read,
    store,
    store_packed,
    store_where,
    take_ticket,
)
from raykiln.ops.cpu.simd.target import WIDE_REGISTERS
from raykiln.ops.cpu.simd.vector import LANES, Vec
