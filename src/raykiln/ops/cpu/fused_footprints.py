"""`ops.footprints` on the fast path."""

from typing import Any

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import inline
from raykiln.ops.cpu.packet import FieldArrays
from raykiln.ops.cpu.simd import LANES, load, store


@inline
def weigh_row(
    field: FieldArrays, ray: Any, t: float, shell: float, block: np.ndarray, row: int
) -> None:
    """Weigh the features of the ray's sample at `t`, or their gradients: a row of `block`."""
    one = np.float32(1)
    reach = max(abs(ray.x + t * ray.dx), abs(ray.y + t * ray.dy), abs(ray.z + t * ray.dz), one)
    scale = (one + shell - shell / reach) / (reach * np.float32(2) * (one + shell))
    inverse_width = one / min(ray.footprint * t * scale, field.widest_footprint)
    first = row * len(field.fade_widths)
    for at in range(0, len(field.fade_widths), LANES):
        ratio = simd.at_most(load(field.fade_widths, at, LANES) * inverse_width, 1.0)
        square = ratio * ratio
        store(block, first + at, load(block, first + at, LANES) * square * square)
