"""Making a grid: the first one, a pruned and finer one, and one from a checkpoint."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.bounds import Bounds
from raykiln.methods.plenoxels.field import interpolate
from raykiln.ops.voxel_grid import CORNERS, PEAK, VoxelGrid, cell_counts

_FIRST_LOG_DENSITY = 0.5
"""A thin fog, through which rays still reach the far side."""
_CHUNK = 2**15


def _box_of(bounds: Bounds) -> Tensor:
    half = torch.from_numpy(bounds.size / 2 / bounds.radius).float()
    return torch.stack([-half, half])


def first_grid(possible: Tensor, bounds: Bounds) -> VoxelGrid:
    """Grey fog in the cells that are set in `possible`, a boolean cube over local space."""
    resolution = len(possible)
    box = _box_of(bounds)
    for axis, count in enumerate(cell_counts(resolution, box)):
        possible = possible.narrow(axis, (resolution - count) // 2, count)
    grid = VoxelGrid.blank(resolution, box, possible.contiguous())
    grid.log_density.masked_fill_(grid.links > 0, _FIRST_LOG_DENSITY)
    return grid


def refined(grid: VoxelGrid, resolution: int, least_weight: float) -> VoxelGrid:
    """At a new resolution, without the cells that are clear or hidden."""
    cells = _seen_cells(grid, least_weight)
    for axis, count in enumerate(cell_counts(resolution, grid.box)):
        centres = torch.arange(count, device=cells.device) + (1 - count) / 2
        within = centres * (grid.resolution / resolution) + cells.shape[axis] / 2
        cells = cells.index_select(axis, within.long().clamp(0, cells.shape[axis] - 1))
    new = VoxelGrid.blank(resolution, grid.box, cells)
    for places, rows in zip(
        new.links.nonzero().split(_CHUNK), new.rows[1:].split(_CHUNK), strict=True
    ):
        log_density, values = interpolate(grid, new.to_local(places.float()))
        new.log_density[places.unbind(1)] = log_density
        rows.copy_(values)
    new.rows[:, PEAK] = 0
    return new


def _seen_cells(grid: VoxelGrid, least_weight: float) -> Tensor:
    """If no ray has met anything yet, all of them: an empty grid could never learn."""
    seen = (grid.rows[:, PEAK] >= least_weight)[grid.links]
    nx, ny, nz = grid.cells.shape
    cells = torch.zeros_like(grid.cells)
    for x, y, z in CORNERS:
        cells |= seen[x : x + nx, y : y + ny, z : z + nz]
    cells &= grid.cells
    return cells if cells.any() else grid.cells


def tensors_of(grid: VoxelGrid) -> dict[str, Tensor]:
    """Only what the kept cells need: the rest follows from it."""
    return {
        "cells": torch.from_numpy(np.packbits(grid.cells.cpu().numpy())),
        "log_density": grid.log_density[grid.links > 0],
        "rows": grid.rows[1:],
    }


def restored(
    tensors: Mapping[str, Tensor], resolution: int, bounds: Bounds, device: torch.device
) -> VoxelGrid:
    box = _box_of(bounds)
    shape = cell_counts(resolution, box)
    cells = torch.from_numpy(np.unpackbits(tensors["cells"].cpu().numpy())).view(shape).bool()
    grid = VoxelGrid.blank(resolution, box, cells.to(device))
    grid.log_density[grid.links > 0] = tensors["log_density"].to(device)
    grid.rows[1:] = tensors["rows"]
    return grid
