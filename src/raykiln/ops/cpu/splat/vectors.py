"""Arithmetic on triples of SIMD vectors, and the few functions that splats need."""

from raykiln.ops.cpu.jit import inline
from raykiln.ops.cpu.simd import (
    Vec,
    at_least,
    at_most,
    bits_to_float,
    float_to_bits,
    sqrt,
    to_float,
    where,
)
from raykiln.ops.cpu.splat.columns import Vec3


@inline
def dot(a: Vec3, b: Vec3) -> Vec:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def plus(a: Vec3, b: Vec3) -> Vec3:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def minus(a: Vec3, b: Vec3) -> Vec3:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def times(a: Vec3, b: Vec3) -> Vec3:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def scaled(a: Vec3, factor: Vec) -> Vec3:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def mix(a: Vec3, a_factor: Vec, b: Vec3, b_factor: Vec) -> Vec3:
    return plus(scaled(a, a_factor), scaled(b, b_factor))


@inline
def components(vector: Vec3, axes: tuple[Vec3, Vec3, Vec3]) -> Vec3:
    return dot(vector, axes[0]), dot(vector, axes[1]), dot(vector, axes[2])


@inline
def normalised(a: Vec3) -> Vec3:
    return scaled(a, 1.0 / at_least(sqrt(dot(a, a)), 1e-30))


@inline
def clamp(x: Vec, low: Vec, high: Vec) -> Vec:
    """NaN gives `low`."""
    return at_most(at_least(x, low), high)


@inline
def log(x: Vec) -> Vec:
    """For positive x, to about 1e-6."""
    bits = float_to_bits(x) - 0x3F3504F3  # of √½, so that the mantissa is near 1
    mantissa = bits_to_float((bits & 0x7FFFFF) + 0x3F3504F3)
    exponent = to_float((bits + (127 << 23)) >> 23) - 127.0
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))
    return exponent * 0.6931471805599453 + s * series


@inline
def atan(x: Vec) -> Vec:
    """For x of 0 or more. Halving the angle twice leaves a short series."""
    inverted = x > 1.0
    t = where(inverted, 1.0 / x, x)
    t = t / (1.0 + sqrt(1.0 + t * t))
    t = t / (1.0 + sqrt(1.0 + t * t))
    square = t * t
    angle = t * (4.0 - square * (4 / 3 - square * (4 / 5 - square * (4 / 7 - square * (4 / 9)))))
    return where(inverted, 1.5707963267948966 - angle, angle)
