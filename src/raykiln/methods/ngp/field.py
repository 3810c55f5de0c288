"""Instant-NGP's field: a hash grid, a trunk network for density, and a head for colour."""

import dataclasses

import torch
from torch import Tensor, nn

from raykiln.geometry.bounds import Bounds, contract, reach
from raykiln.geometry.harmonics import sh_basis, sh_colour, term_count
from raykiln.ops.footprints import feature_weights
from raykiln.ops.fused import HEAD_FEATURES, HEAD_TERMS, MAX_LOG_DENSITY, FusedField
from raykiln.ops.hashgrid import FEATURES, GridLayout, hash_encode
from raykiln.ops.mlp import layers, mlp, weight_count
from raykiln.runtime.devices import Compute
from raykiln.runtime.memory import table_zeros
from raykiln.volume.field import Field
from raykiln.volume.lobes import Lobes
from raykiln.volume.recipe import FieldShape

CODE_WIDTH = 16


def _network(widths: tuple[int, ...], device: torch.device) -> nn.Parameter:
    weights = torch.empty(weight_count(widths))
    for layer in layers(weights, widths) if widths else []:
        nn.init.xavier_uniform_(layer)
    return nn.Parameter(weights.to(device))


class GridField(Field):
    """With a colour network as its head."""

    ray_levels = 16
    """The coarsest so many levels pass a gradient on to the points."""

    def __init__(self, shape: FieldShape, bounds: Bounds, frames: int, compute: Compute) -> None:
        super().__init__()
        self.shape = shape
        self.bounds = bounds
        self.backend = compute.backend
        self.layout = GridLayout(shape.levels, shape.log2_entries, shape.coarsest, shape.finest)
        code = CODE_WIDTH if shape.appearance else 0
        self.head_widths: tuple[int, ...] = ()
        if shape.sh_degree is None and not shape.sg_lobes:
            self.terms = HEAD_TERMS
            outputs = HEAD_FEATURES
            hidden = [shape.hidden] * shape.head_layers
            self.head_widths = (HEAD_FEATURES + HEAD_TERMS + code, *hidden, 16)
        else:
            self.terms = shape.sg_lobes or term_count(shape.sh_degree or 0)
            outputs = -(-(1 + 3 * self.terms) // 16) * 16
        self.trunk_widths = (self.layout.width, *[shape.hidden] * shape.trunk_layers, outputs)
        table = table_zeros((self.layout.entries, FEATURES), compute.device)
        self.table = nn.Parameter(table.uniform_(-1e-4, 1e-4))
        self.trunk = _network(self.trunk_widths, compute.device)
        self.head = _network(self.head_widths, compute.device)
        self.codes = nn.Parameter(torch.zeros(frames, code, device=compute.device))

    def density(self, points: Tensor, widths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`widths` (N,) are those of the pixels that see the points, in world units."""
        local = self.bounds.to_local(points)
        unit = contract(local, self.bounds.shell).contiguous()
        encoded = hash_encode(unit, self.table, self.layout, self.backend, self.ray_levels)
        if widths is not None:
            widths = widths / self.bounds.radius
            shell, widest = self.bounds.shell, self.shape.widest_footprint
            encoded = encoded * feature_weights(local.detach(), widths, shell, widest, self.layout)
        features = mlp(encoded, self.trunk, self.trunk_widths, self.backend)
        # Thinning it with distance keeps the long steps out there from starting opaque.
        scale = self.shape.density_scale / self.bounds.radius / reach(local.detach())[:, 0]
        return scale * features[:, 0].clamp_max(MAX_LOG_DENSITY).exp(), features

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        codes = self.codes.mean(0).expand(len(features), -1) if frame is None else self.codes[frame]
        inputs = torch.cat([features, sh_basis(directions, HEAD_TERMS), codes], dim=1)
        return mlp(inputs, self.head, self.head_widths, self.backend)[:, :3].sigmoid()

    def networks(self) -> dict[str, tuple[int, ...]]:
        """The widths of the parameters that are networks."""
        named = {"trunk": self.trunk_widths, "head": self.head_widths}
        return {name: widths for name, widths in named.items() if widths}

    def fused(self) -> FusedField:
        networks = self.trunk, self.trunk_widths, self.head, self.head_widths
        scales = self.shape.density_scale, self.shape.widest_footprint
        return FusedField(self.layout, self.table, *networks, self.terms, self.codes, *scales)


class GridShField(GridField):
    """The trunk also gives the colour, as the spherical harmonics that an octree stores."""

    def sh(self, features: Tensor) -> Tensor:
        return features[:, 1 : 1 + 3 * self.terms].unflatten(1, (3, self.terms))

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        return sh_colour(self.sh(features), directions)


class GridSgField(GridField):
    """As with harmonics, but the trunk gives the weights of evenly spread spherical Gaussians."""

    def __init__(self, shape: FieldShape, bounds: Bounds, frames: int, compute: Compute) -> None:
        super().__init__(shape, bounds, frames, compute)
        self.lobes = Lobes(self.terms, learnt=False).to(compute.device)

    def sg(self, features: Tensor) -> Tensor:
        return features[:, 1 : 1 + 3 * self.terms].unflatten(1, (3, self.terms))

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        return self.lobes.colour(self.sg(features), directions)

    def fused(self) -> FusedField:
        return dataclasses.replace(super().fused(), lobes=self.lobes.rows())


def new_field(shape: FieldShape, bounds: Bounds, frames: int, compute: Compute) -> GridField:
    if shape.sg_lobes:
        return GridSgField(shape, bounds, frames, compute)
    kind = GridField if shape.sh_degree is None else GridShField
    return kind(shape, bounds, frames, compute)
