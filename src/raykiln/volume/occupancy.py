"""The occupancy grid, and the table of steps with which rays march through it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from raykiln.geometry.bounds import Bounds, expand, reach
from raykiln.ops.march import BRICK, MAX_STEPS, MarchGrid, cell_coordinates
from raykiln.volume.field import Field
from raykiln.volume.recipe import Marching

FAR = 1000.0
"""Where an unbounded scene ends, in local units."""
_GRACE_STEPS = 200
"""The threshold rises over this many steps, so that surfaces can form before cells are dropped."""
_CHUNK = 2**17


class Occupancy(nn.Module):
    cells: Tensor
    """int32, rising: the cells that could hold anything. No other is ever occupied."""
    densities: Tensor
    """For each of `cells`, a decaying maximum of local density × how much steps have grown."""
    occupied: Tensor
    box: Tensor
    cursor: Tensor
    """The next of `cells` to look at."""
    step: Tensor
    near: Tensor
    threshold: Tensor
    """The density under which a cell is empty."""

    def __init__(self, recipe: Marching, bounds: Bounds, cells: Tensor) -> None:
        super().__init__()
        self.recipe = recipe
        self.bounds = bounds
        half = np.full(3, FAR) if bounds.unbounded else bounds.size / 2 / bounds.radius
        cells = cells.cpu()  # it is built on the host, and its model then moves it
        self.register_buffer("cells", cells)
        self.register_buffer("densities", torch.zeros(len(cells)))
        self.register_buffer("occupied", torch.zeros(recipe.resolution**3 // 32, dtype=torch.int32))
        self.register_buffer("box", torch.tensor(np.stack([-half, half]), dtype=torch.float32))
        self.register_buffer("cursor", torch.tensor(0))
        self.register_buffer("step", torch.tensor(recipe.first_step))
        self.register_buffer("near", torch.tensor(recipe.first_near))
        self.register_buffer("threshold", torch.tensor(0.0))
        self._mark(cells, torch.ones(len(cells), dtype=torch.bool))

    def march_grid(self, step: float) -> MarchGrid:
        edges = torch.from_numpy(self._edges(step).astype(np.float32))
        grid = self.recipe.resolution, self.occupied
        return MarchGrid(edges.to(self.box.device), self.box, self.bounds.shell, *grid)

    def _edges(self, step: float) -> np.ndarray:
        if not self.bounds.unbounded:
            diagonal = np.linalg.norm(self.bounds.size) / self.bounds.radius
            return np.arange(min(math.ceil(diagonal / step), MAX_STEPS) + 1) * step
        near = float(self.near)
        knee = max(self.recipe.growth_start, self.recipe.first_near)
        # Even steps in s, where t = s up to the knee and 1/t falls linearly from there.
        end = 2 * knee - knee**2 / FAR
        s = np.linspace(near, end, min(math.ceil((end - near) / step), MAX_STEPS) + 1)
        return np.where(s < knee, s, knee**2 / (2 * knee - s))

    def refine(self, fraction: float) -> None:
        """Long steps find the surfaces cheaply; short ones then sharpen them.

        Rays start far out at first. Otherwise each photo could be explained by a painting just in
        front of its camera, which is where floaters come from.
        """
        recipe = self.recipe
        done = min(fraction / self.recipe.refined_at, 1)
        self.step.fill_(recipe.first_step * (recipe.step / recipe.first_step) ** done)
        self.near.fill_(recipe.first_near + (recipe.near - recipe.first_near) * done**2)

    @torch.no_grad()
    def refresh(self, field: Field, count: int, step: int, random: np.random.Generator) -> None:
        """Look at a random point in each of the next `count` cells."""
        first = int(self.cursor)
        last = min(first + count, len(self.cells))
        for start in range(first, last, _CHUNK):
            span = slice(start, min(start + _CHUNK, last))
            seen = self._probe(field, self.cells[span], random)
            self.densities[span] = torch.fmax(self.densities[span] * self.recipe.decay, seen)
        wanted = self.recipe.threshold / float(self.step) * min(step / _GRACE_STEPS, 1)
        # Held under the mean, so that a faint field is never emptied and left with no gradient.
        self.threshold.copy_(self.densities.mean().clamp_max(wanted))
        self._mark(self.cells[first:last], self.densities[first:last] >= self.threshold)
        self.cursor.fill_(last % len(self.cells))

    def _probe(self, field: Field, cells: Tensor, random: np.random.Generator) -> Tensor:
        if cells.is_cpu:
            inside = torch.from_numpy(random.random((3, len(cells)), np.float32))
        else:  # a GPU would wait milliseconds for NumPy
            inside = torch.rand(3, len(cells), device=cells.device)
        unit = (cell_coordinates(cells, self.recipe.resolution) + inside.T) / self.recipe.resolution
        local = expand(unit, self.bounds.shell)
        density, _ = field.density(self.bounds.to_world(local))
        far = reach(local)[:, 0]
        # Steps grow with the square of the distance; close to, the factor undoes the field's own.
        stretch = far * (far / self.recipe.growth_start**2).clamp_min(1)
        return density * self.bounds.radius * stretch

    def _mark(self, cells: Tensor, occupied: Tensor) -> None:
        words = cells >> 5
        bits = cells & 31
        change = occupied.int() - (self.occupied.index_select(0, words) >> bits & 1)
        self.occupied.index_add_(0, words, change << bits)


def numbered(mask: Tensor) -> Tensor:
    """The `cells` of an Occupancy, from a boolean cube indexed [x, y, z]."""
    bricks = len(mask) // BRICK
    in_order = mask.view(bricks, BRICK, bricks, BRICK, bricks, BRICK).permute(4, 2, 0, 5, 3, 1)
    return in_order.flatten().nonzero()[:, 0].int()
