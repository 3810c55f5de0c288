"""`geometry.bounds` for kernels."""

import triton
import triton.language as tl

from raykiln.ops.cuda.vectors import along


@triton.jit
def is_finite(vector: tl.tuple) -> tl.tensor:
    """A GPU's minimum and maximum drop NaN, so it has to be looked for before them."""
    return tl.abs(vector[0]) + tl.abs(vector[1]) + tl.abs(vector[2]) < 3e38


@triton.jit
def clamp_unit(value: tl.tensor) -> tl.tensor:
    """To [0, 1], and NaN to 0."""
    return tl.where(value > 0, tl.minimum(value, 1.0), 0.0)


@triton.jit
def reciprocal(direction: tl.tensor) -> tl.tensor:
    return 1 / tl.where(tl.abs(direction) < 1e-12, 1e-12, direction)


@triton.jit
def cross_box(origin: tl.tuple, direction: tl.tuple, low: tl.tuple, high: tl.tuple) -> tl.tuple:
    """The distances at which rays enter and leave a box."""
    enter = tl.full(origin[0].shape, 0.0, tl.float32)
    leave = tl.full(origin[0].shape, float("inf"), tl.float32)
    for axis in tl.static_range(3):
        inverse = reciprocal(direction[axis])
        first = (low[axis] - origin[axis]) * inverse
        second = (high[axis] - origin[axis]) * inverse
        enter = tl.maximum(enter, tl.minimum(first, second))
        leave = tl.minimum(leave, tl.maximum(first, second))
    return enter, tl.where(is_finite(origin) & is_finite(direction), leave, 0.0)


@triton.jit
def contract(local: tl.tuple, shell: tl.tensor) -> tl.tuple:
    """The point in the unit cube, and its reach (Barron et al. 2022, "Mip-NeRF 360")."""
    reach = tl.maximum(tl.maximum(tl.abs(local[0]), tl.abs(local[1])), tl.abs(local[2]))
    reach = tl.maximum(reach, 1.0)
    scale = (1 + shell - shell / reach) / reach / (2 + 2 * shell)
    return along((0.5, 0.5, 0.5), local, scale), reach
