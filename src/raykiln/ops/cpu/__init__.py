"""Numba twins with explicit SIMD."""
