"""The end of the fast path's backward pass when cameras are refined: from samples to their rays."""

from typing import NamedTuple

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.hashgrid import PAIR, differentiate_points
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.packet import Worker
from raykiln.ops.cpu.simd import load
from raykiln.ops.fused import BY_DIRECTION, BY_ORIGIN

Triple = tuple[float, float, float]

_BY_ORIGIN = BY_ORIGIN.start
_BY_DIRECTION = BY_DIRECTION.start


class RayGradients(NamedTuple):
    levels: int
    shell: np.float32
    rows: np.ndarray
    """`Gradients.by_ray`"""


@inline
def _through_contraction(local: Triple, by_unit: Triple, shell: float) -> Triple:
    """The unit point is local × scale(reach) + ½, and reach is the largest coordinate's size."""
    x, y, z = local
    by_x, by_y, by_z = by_unit
    reach = max(abs(x), abs(y), abs(z), 1.0)
    scale = (1 + shell - shell / reach) / (reach * (2 + 2 * shell))
    by_reach = (by_x * x + by_y * y + by_z * z) * (2 * shell / reach - 1 - shell)
    outward = by_reach / (reach**3 * (2 + 2 * shell))
    return (
        scale * by_x + outward * x * (abs(x) == reach),
        scale * by_y + outward * y * (abs(y) == reach),
        scale * by_z + outward * z * (abs(z) == reach),
    )


@routine
def add_to_rays(worker: Worker, rows: int, first: int, out: RayGradients) -> None:
    """The chunk has just been back through the trunk. `first` numbers the packet's first ray."""
    field, packet, chunk = worker
    for row in range(rows):
        sample = packet.samples[chunk.sources[row]]
        chunk.points[0, row] = sample.x
        chunk.points[1, row] = sample.y
        chunk.points[2, row] = sample.z
    differentiate_points(
        field.levels,
        out.levels,
        field.table,
        chunk.points,
        rows,
        field.trunk.gradients,
        chunk.corners,
        chunk.by_point,
    )
    for row in range(rows):
        sample = packet.samples[chunk.sources[row]]
        ray = packet.rays[sample.ray]
        t = sample.t
        by_unit = (
            simd.total(load(chunk.by_point, 3 * row * PAIR, PAIR)),
            simd.total(load(chunk.by_point, (3 * row + 1) * PAIR, PAIR)),
            simd.total(load(chunk.by_point, (3 * row + 2) * PAIR, PAIR)),
        )
        local = ray.x + t * ray.dx, ray.y + t * ray.dy, ray.z + t * ray.dz
        by_local = _through_contraction(local, by_unit, out.shell)
        for axis in range(3):
            out.rows[first + sample.ray, _BY_ORIGIN + axis] += by_local[axis]
            out.rows[first + sample.ray, _BY_DIRECTION + axis] += t * by_local[axis]
