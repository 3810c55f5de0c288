"""Functions of SIMD vectors."""

from raykiln.ops.cpu.jit import inline
from raykiln.ops.cpu.simd import Vec, at_least, at_most, bits_to_float, floor, to_int


@inline
def exp(x: Vec) -> Vec:
    """Within a few parts in ten million, from -80 to 80; clamped outside."""
    x = at_most(at_least(x, -80.0), 80.0)
    power = floor(x * 1.4426950408889634 + 0.5)
    rest = x - power * 0.693359375 + power * 2.12194440e-4  # ln 2, in two parts
    series = 1 / 24 + rest * (1 / 120 + rest * (1 / 720))
    series = 1.0 + rest * (1.0 + rest * (1 / 2 + rest * (1 / 6 + rest * series)))
    return series * bits_to_float((to_int(power) + 127) << 23)


@inline
def sigmoid(x: Vec) -> Vec:
    return 1.0 / (1.0 + exp(0.0 - x))
