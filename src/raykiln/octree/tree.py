"""The octree in memory. Only leaves that hold something take room."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.ndc import Ndc
from raykiln.geometry.sphere import sphere_directions
from raykiln.octree.panorama import Panorama
from raykiln.ops.reference.trace import basis as basis_functions
from raykiln.protocols import SceneInfo

Basis = Literal["SH", "SG", "ASG", "RGBA"]

HALF_MAX = torch.finfo(torch.float16).max
_LEAST_BASIS_SIZE = 1e-3


@dataclass(frozen=True, eq=False)
class Codebook:
    """The last Q terms of every leaf, each as a row of a table."""

    colours: Tensor
    """float16 (Q, rows, 3)"""
    rows: Tensor
    """uint16 (Q, L)"""

    def decode(self) -> Tensor:
        """float16 (L, 3, Q)"""
        terms = [table[rows.int()] for table, rows in zip(self.colours, self.rows, strict=True)]
        return torch.stack(terms, dim=-1)


@dataclass(frozen=True, eq=False)
class Octree:
    """Tensors on the host, for n nodes and L filled leaves."""

    cells: Tensor
    """int32 (n, 8), by 4x + 2y + z: a later node's number, 0 if empty, or ~leaf. Root first."""
    density: Tensor
    """float32 (L,), per world unit."""
    coefficients: Tensor
    """float16 (L, 3, terms), of the colour before the sigmoid."""
    cube_transform: Tensor
    """float32 (2, 3): a world point p lies at scale × p + offset in the unit cube."""
    scene_info: SceneInfo
    basis: Basis = "SH"
    lobes: Tensor | None = None
    """float32 (terms, 4) for SG, (terms, 11) for ASG."""
    panorama: Panorama | None = None
    codebook: Codebook | None = None
    """Where the tree is compressed. `coefficients` holds the decoded values."""
    ndc: Ndc | None = None
    """If there is one, NDC takes the world's place for `density`, `cube_transform` and `box`, and
    the basis is a function of directions in its local space."""

    @property
    def leaf_count(self) -> int:
        return len(self.density)

    @property
    def terms(self) -> int:
        return self.coefficients.shape[-1]

    @property
    def box(self) -> Bounds:
        return box_of(self.cube_transform)

    @property
    def basis_size(self) -> float:
        """How far a change in a coefficient moves the colour, against one of spherical harmonics.

        Gaussians are divided by their number, so their coefficients are many times larger.
        """
        if self.lobes is None:
            return 1.0
        squares = basis_functions(self.lobes, sphere_directions(256)).square().mean()
        return float((4 * math.pi * squares).sqrt().nan_to_num().clamp(_LEAST_BASIS_SIZE, 1))

    def pruned(self, keep: Tensor) -> Self:
        """Only the leaves where `keep` (L,) is true, and the nodes above them. Not compressed."""
        filled = self.cells < 0
        cells = self.cells.clone()
        cells[filled] = torch.where(keep, -keep.cumsum(0, dtype=torch.int32), 0)[~cells[filled]]
        needed = torch.zeros(len(cells), dtype=torch.bool)
        for nodes in reversed(node_levels(cells)):
            rows = cells[nodes]
            rows[(rows > 0) & ~needed[rows.clamp_min(0)]] = 0
            cells[nodes] = rows
            needed[nodes] = rows.any(1)
        needed[0] = True
        values = {"density": self.density[keep], "coefficients": self.coefficients[keep]}
        return dataclasses.replace(self, cells=keep_nodes(cells, needed), codebook=None, **values)  # type: ignore[arg-type]


def cube_transform_of(box: Bounds) -> Tensor:
    scale = 1 / torch.from_numpy(box.size)
    return torch.stack([scale, -scale * scale.new_tensor(box.low)]).float()


def box_of(cube_transform: Tensor) -> Bounds:
    scale, offset = cube_transform.double()
    return Bounds(as_vector(-offset / scale), as_vector((1 - offset) / scale))


def node_levels(cells: Tensor) -> list[Tensor]:
    """The numbers of the nodes at each depth, from the root down."""
    levels = [torch.zeros(1, dtype=torch.int32)]
    while True:
        rows = cells[levels[-1]]
        if not len(below := rows[rows > 0]):
            return levels
        levels.append(below)


def keep_nodes(cells: Tensor, keep: Tensor) -> Tensor:
    """Drop nodes to which no kept node points, and renumber the rest."""
    numbers = keep.cumsum(0, dtype=torch.int32) - 1
    cells = cells[keep]
    return torch.where(cells > 0, numbers[cells.clamp_min(0)], cells)
