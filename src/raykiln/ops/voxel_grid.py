"""A sparse grid of density and spherical harmonics, laid out for `ops.voxels`.

The grid cuts local space's cube into `resolution` cells a side, and spans those that the box
touches. Values lie on the vertices. Only the corners of *kept* cells have any.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.dispatch import check
from raykiln.ops.march import MAX_STEPS, MarchGrid, cell_numbers

TERMS = 9

# A vertex's row is two cache lines. What training keeps about it rides in the space left over.
COLOUR = slice(0, 3 * TERMS)
"""Term by term, the R, G and B of the colour before the sigmoid."""
PEAK = 27
"""The most weight that the rays of any one step have given to it."""
MOMENTS = slice(28, 32)
"""Running means of the squared gradients of R, G, B and the log-density."""
ROW_WIDTH = 32

LOG_DENSITY_LIMIT = 40.0
"""Far past both clear and opaque: a steep slope is what puts a sharp surface inside a cell."""

CORNERS = tuple(itertools.product((0, 1), repeat=3))


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    resolution: int
    box: Tensor
    """(2, 3): the low and high corners, which are opposite each other."""
    cells: Tensor
    """bool (X, Y, Z): which are kept."""
    occupied: Tensor
    """The same, as the bits of a MarchGrid."""
    links: Tensor
    """int32 (X + 1, Y + 1, Z + 1): each vertex's row, or 0 if it has none."""
    log_density: Tensor
    """Shaped as `links`, so that finding where a ray ends takes no look at links or rows."""
    rows: Tensor
    """(1 + vertices, 32), in the order of `links`. Row 0 stays zero."""

    def __post_init__(self) -> None:
        check("cells", self.cells, (None, None, None), torch.bool)
        vertices = tuple(length + 1 for length in self.cells.shape)
        check("links", self.links, vertices, torch.int32)
        check("log_density", self.log_density, vertices)
        check("rows", self.rows, (None, ROW_WIDTH))

    @classmethod
    def blank(cls, resolution: int, box: Tensor, cells: Tensor) -> Self:
        """Grey and clear, on the device of `cells`."""
        if tuple(cells.shape) != cell_counts(resolution, box):
            raise ValueError(f"{tuple(cells.shape)} cells do not span the box")
        device = cells.device
        has_row = corners_of(cells)
        count = int(has_row.sum())
        links = aligned_zeros(has_row.shape, device, torch.int32)
        links.masked_scatter_(has_row, torch.arange(1, count + 1, dtype=torch.int32, device=device))
        log_density = aligned_zeros(has_row.shape, device).fill_(-LOG_DENSITY_LIMIT)
        rows = aligned_zeros((1 + count, ROW_WIDTH), device)
        occupied = _occupancy_bits(cells, resolution)
        return cls(resolution, box.to(device), cells, occupied, links, log_density, rows)

    @property
    def spacing(self) -> float:
        return 2 / self.resolution

    def to_places(self, local: Tensor) -> Tensor:
        """Points (N, 3) in the units in which vertex [x, y, z] is at (x, y, z)."""
        return local / self.spacing + local.new_tensor(self.cells.shape) / 2

    def to_local(self, places: Tensor) -> Tensor:
        return (places - places.new_tensor(self.cells.shape) / 2) * self.spacing

    def corners(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The flat indices (N, 8) of the vertices round each place, and trilinear weights."""
        counts = places.new_tensor(self.cells.shape)
        places = places.nan_to_num().clamp_min(0).minimum(counts)
        first = places.floor().minimum(counts - 1)
        x, y, z = torch.stack([first + 1 - places, places - first], dim=2).unbind(1)
        weights = x[:, :, None, None] * y[:, None, :, None] * z[:, None, None, :]
        strides = torch.tensor(self.links.stride(), device=places.device)
        offsets = (strides.new_tensor(CORNERS) * strides).sum(1)
        return (first.long() * strides).sum(1, keepdim=True) + offsets, weights.flatten(1)

    def march_grid(self, step: float) -> MarchGrid:
        """With march steps of `step` cells."""
        length = step * self.spacing
        count = min(math.ceil(math.hypot(*self.cells.shape) / step), MAX_STEPS)
        edges = torch.arange(count + 1, device=self.box.device) * length
        return MarchGrid(edges, self.box, 0.0, self.resolution, self.occupied)


def cell_counts(resolution: int, box: Tensor) -> tuple[int, ...]:
    """Even, as the box is centred."""
    return tuple(min(2 * math.ceil(half * resolution / 2), resolution) for half in box[1].tolist())


def corners_of(cells: Tensor) -> Tensor:
    """bool (X + 1, Y + 1, Z + 1): the vertices of the cells that are set."""
    nx, ny, nz = cells.shape
    vertices = cells.new_zeros(nx + 1, ny + 1, nz + 1)
    for x, y, z in CORNERS:
        vertices[x : x + nx, y : y + ny, z : z + nz] |= cells
    return vertices


def _occupancy_bits(cells: Tensor, resolution: int) -> Tensor:
    margins = torch.tensor([(resolution - length) // 2 for length in cells.shape])
    numbers = cell_numbers((cells.nonzero() + margins.to(cells.device)).int(), resolution)
    words = numbers.new_zeros(resolution**3 // 32)
    return words.index_add_(0, numbers >> 5, 1 << (numbers & 31))


def aligned_zeros(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """On a CPU, from NumPy, which asks for huge pages: rays read these all over."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    size = math.prod(shape) * dtype.itemsize
    row = 4 * ROW_WIDTH
    memory = np.zeros(size + row, np.uint8)
    start = -memory.ctypes.data % row
    return torch.from_numpy(memory[start : start + size]).view(dtype).view(shape)
