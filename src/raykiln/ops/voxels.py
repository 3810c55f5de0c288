"""Rendering and training a `VoxelGrid`. All is in local space.

The model is that of Fridovich-Keil and Yu et al., "Plenoxels" (2022). Values are interpolated
first; then the density goes through an exponential, and the colour through a sigmoid.

A grid's gradient is kept as a *record* for each sample, which is far smaller than the grid. There
are kernels for CPUs, and every other device runs the reference.
"""

from typing import Literal, NamedTuple

from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.dispatch import check, twin
from raykiln.ops.fused import Batch, Cutoffs
from raykiln.ops.march import check_rays
from raykiln.ops.voxel_grid import ROW_WIDTH, VoxelGrid
from raykiln.runtime.devices import Backend

# A record. Its seventh number is not used.
PLACE = slice(0, 3)
DIRECTION = slice(3, 6)
WEIGHT = 7
GRADIENT = slice(8, 12)
"""Of the sample's R, G and B before the sigmoid, and of its log-density."""
RECORD_WIDTH = 12


class Sampling(NamedTuple):
    step: float
    """The march step, in cells."""
    cutoffs: Cutoffs


class Rates(NamedTuple):
    row: Tensor
    """(32,): for each number of a row, and 0 for those that are not colour."""
    log_density: float


class RmsProp(NamedTuple):
    decay: float
    """Of a vertex's moments, in each step that touches it."""
    floor: float
    """Gradients well below this move a vertex in proportion, not by a whole step."""


def _twin_for(backend: Backend) -> Literal["cpu", "reference"]:
    return "cpu" if backend == "cpu" else "reference"


def render(
    grid: VoxelGrid, rays: Rays, jitter: Tensor, spans: Tensor, sampling: Sampling, backend: Backend
) -> Tensor:
    """(R, 5): colour, opacity and distance, all sums over the samples' weights."""
    check_rays(rays, jitter, spans)
    return twin(_twin_for(backend), "voxels").render(grid, rays, jitter, spans, sampling)


def differentiate(
    grid: VoxelGrid, batch: Batch, spans: Tensor, sampling: Sampling, huber: float, backend: Backend
) -> tuple[Tensor, Tensor]:
    """The records (S, 12) of the Huber loss, ray by ray, and each ray's mean squared error (R,)."""
    check_rays(batch.rays, batch.jitter, spans)
    check("targets", batch.targets, (len(spans), 3))
    check("backgrounds", batch.backgrounds, (len(spans), 3))
    check("weights", batch.weights, (len(spans),))
    return twin(_twin_for(backend), "voxels").differentiate(grid, batch, spans, sampling, huber)


def descend(grid: VoxelGrid, records: Tensor, rates: Rates, rms: RmsProp, backend: Backend) -> None:
    """Sum the records at each vertex, and move those that they touch by RMSProp, in place.

    All the terms of a colour channel share one moment: that of the gradient of its logit.
    """
    check("records", records, (None, RECORD_WIDTH))
    check("rates", rates.row, (ROW_WIDTH,))
    twin(_twin_for(backend), "voxels").descend(grid, records, rates, rms)


def smooth(grid: VoxelGrid, rates: Rates, knee: float, parity: int, backend: Backend) -> None:
    """A step down the total variation: Σ huber(difference, knee) / knee over neighbours with rows.

    Only vertices where x + y + z has this `parity` move. No two of them are neighbours, so they
    can move in place and in any order.
    """
    check("rates", rates.row, (ROW_WIDTH,))
    twin(_twin_for(backend), "voxels").smooth(grid, rates, knee, parity % 2)
