"""A signed distance and a colour on one hash grid.

Each level's first feature is part of the distance, which is their weighted sum, with no network.
So a distance costs one look-up, and a step of Adam moves the surface by a known length. The other
features go to a colour network, which also sees the surface's normal, as in Yariv et al., "IDR"
(2020), and the reflected ray, as in Verbin et al., "Ref-NeRF" (2022).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from raykiln.geometry.bounds import Bounds, contract, reach
from raykiln.geometry.harmonics import sh_basis
from raykiln.methods.neus.recipe import Recipe
from raykiln.methods.neus.stencil import differences, stencil_points
from raykiln.ops.crossings import DistanceGrid
from raykiln.ops.hashgrid import FEATURES, hash_encode
from raykiln.ops.mlp import layers, mlp, weight_count
from raykiln.runtime.devices import Compute
from raykiln.runtime.memory import table_zeros
from raykiln.volume.field import Field

HIDDEN = 64
VIEW_TERMS = 9
"""Spherical harmonics of the direction. With the normal, the reflection and a cosine: 16 inputs."""
_STENCIL_WIDTHS = 1.5
_GRAZED_WIDTHS = 8
"""About how far a grazing ray runs beside a curved surface."""


class Reading(NamedTuple):
    """What the grid holds at some points."""

    points: Tensor
    """(N, 3), in the unit cube."""
    distances: Tensor
    features: Tensor


class SurfaceField(Field):
    gains: Tensor
    """(levels,). 0 for a level that is not open yet."""
    colour_mask: Tensor
    """(levels·4,): 1 for the features that the colour network sees."""
    width: Tensor
    """Of the surface, as it is now."""

    def __init__(self, recipe: Recipe, bounds: Bounds, compute: Compute) -> None:
        super().__init__()
        self.recipe = recipe
        self.bounds = bounds
        self.backend = compute.backend
        self.layout = recipe.layout
        self.side = 2 * (1 + bounds.shell) * bounds.radius
        """Of the unit cube in world units, as measured inside the box."""
        self.head_widths = (self.layout.width + 16, HIDDEN, HIDDEN, 16)
        self.table = nn.Parameter(table_zeros((self.layout.entries, FEATURES), compute.device))
        self.head = nn.Parameter(torch.empty(weight_count(self.head_widths)))
        for layer in layers(self.head.detach(), self.head_widths):
            nn.init.xavier_uniform_(layer)
        self.register_buffer("gains", torch.zeros(self.layout.levels))
        self.register_buffer("colour_mask", torch.zeros(self.layout.width))
        self.register_buffer("width", torch.tensor(0.0))
        self.refine(0.0)

    def refine(self, fraction: float) -> None:
        """Sharpen the surface, and open levels. They hold zeros until then, so nothing jumps."""
        is_open = torch.arange(self.layout.levels) < self.recipe.open_levels(fraction)
        self.gains.copy_(torch.tensor(self.recipe.gains) * is_open)
        self.colour_mask.view(-1, FEATURES)[:, 1:] = is_open[:, None]
        self.width.fill_(self.recipe.width_at(fraction))

    @property
    def grid(self) -> DistanceGrid:
        return DistanceGrid(self.layout, self.table, self.gains, self.bounds.shell)

    @property
    def arm(self) -> float:
        """Of the stencil. It shrinks with the surface's width, so coarse shapes settle first."""
        return max(self.recipe.stencil, _STENCIL_WIDTHS * float(self.width))

    def read(self, points: Tensor, through_table: bool = False) -> Reading:
        """Autograd stops at the distances, unless it is asked to go `through_table`."""
        table = self.table if through_table else self.table.detach()
        features = hash_encode(points, table, self.layout, self.backend)
        distances = features @ functional.pad(self.gains[:, None], (0, FEATURES - 1)).flatten()
        return Reading(points, distances.requires_grad_(torch.is_grad_enabled()), features)

    def shade(self, features: Tensor, normals: Tensor, directions: Tensor) -> Tensor:
        """sRGB (N, 3), from the grid's features and unit normals."""
        cosines = (normals * directions).sum(1, keepdim=True)
        reflections = directions - 2 * cosines * normals
        view = sh_basis(directions, VIEW_TERMS)
        inputs = torch.cat([features * self.colour_mask, normals, reflections, cosines, view], 1)
        return mlp(inputs, self.head, self.head_widths, self.backend)[:, :3].sigmoid()

    @torch.no_grad()
    def signed_distance(self, points: Tensor) -> Tensor:
        """(N,) at world points, in world units. Outside a bounded scene's box it is positive."""
        distances = self.read(self._in_unit_cube(points)).distances * self.side
        if self.bounds.unbounded:
            return distances
        low, high = points.new_tensor([self.bounds.low, self.bounds.high])
        return distances.maximum(torch.maximum(low - points, points - high).amax(1))

    @torch.no_grad()
    def density(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For baking. NeuS's own density depends on the ray, and that of a ray which comes head on
        would fatten every outline. This one gives a grazing ray about its right opacity."""
        unit = self._in_unit_cube(points)
        centre = self.read(unit)
        around = self.read(stencil_points(unit, self.arm * torch.eye(3, device=unit.device)))
        normals = functional.normalize(differences(around.distances, self.arm).gradients)
        width = self.width * self.side * reach(self.bounds.to_local(points))[:, 0]
        optical_depth = functional.softplus(-centre.distances / self.width)
        density = (optical_depth / _GRAZED_WIDTHS).clamp_max(1) / width
        return density, torch.cat([centre.features, normals], 1)

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        return self.shade(features[:, :-3], features[:, -3:], directions)

    def _in_unit_cube(self, points: Tensor) -> Tensor:
        return contract(self.bounds.to_local(points), self.bounds.shell).contiguous()
