"""Where a scene is, and the warp that maps all of it into the unit cube.

Three spaces: the *world* (in a model, its own space: see placement.py); *local* space, where the
box is centred and its longest side runs from -1 to 1; and the *unit* cube, in which grids live.
The warp is the contraction of Mip-NeRF 360 (Barron et al. 2022, eq. 10), with the maximum norm.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

Vector = tuple[float, float, float]

SHELL = 0.5
"""All of an unbounded scene outside [-1, 1]³ is contracted into a shell this thick."""


def as_vector(values: Any) -> Vector:
    x, y, z = map(float, values)
    return x, y, z


@dataclass(frozen=True)
class Bounds:
    low: Vector
    high: Vector
    """The box of the subject, in the world."""
    unbounded: bool = False
    """Whether the photos also show things outside the box."""

    @classmethod
    def around(cls, centre: Any, radius: Any, unbounded: bool = False) -> Self:
        middle = np.asarray(centre, np.float64)
        return cls(as_vector(middle - radius), as_vector(middle + radius), unbounded)

    @property
    def centre(self) -> np.ndarray:
        return np.add(self.low, self.high) / 2

    @property
    def size(self) -> np.ndarray:
        return np.subtract(self.high, self.low)

    @property
    def radius(self) -> float:
        """Half the longest side: world units in one local unit."""
        return float(self.size.max()) / 2

    @property
    def digits(self) -> int:
        """How many significant digits the corners need in print for the box's size to show."""
        farthest = np.abs([self.low, self.high]).max()
        return 4 + int(np.log10(max(farthest / self.radius, 1)))

    @property
    def shell(self) -> float:
        return SHELL if self.unbounded else 0.0

    def to_local(self, points: Tensor) -> Tensor:
        return (points - points.new_tensor(self.centre)) / self.radius

    def to_world(self, local: Tensor) -> Tensor:
        return local * self.radius + local.new_tensor(self.centre)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        return cls(as_vector(value["low"]), as_vector(value["high"]), value["unbounded"])


def reach(local: Tensor) -> Tensor:
    """(..., 1): a point's maximum norm, in box radii; but 1 anywhere inside the box."""
    return local.abs().amax(-1, keepdim=True).clamp_min(1)


def contract(local: Tensor, shell: float) -> Tensor:
    """Local points to the unit cube. With no shell, those outside land on its faces."""
    norm = reach(local)
    return local * ((1 + shell - shell / norm) / norm / (2 + 2 * shell)) + 0.5


def expand(unit: Tensor, shell: float) -> Tensor:
    """The inverse of `contract`."""
    warped = (unit - 0.5) * (2 + 2 * shell)
    if not shell:
        return warped
    norm = reach(warped)
    return warped * (shell / (1 + shell - norm).clamp_min(1e-4) / norm)


def cross_box(
    origins: Tensor, directions: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """Distances (N,) at which rays enter (never before 0) and leave. A miss has leave <= enter."""
    inverse = 1 / torch.where(directions.abs() < 1e-12, 1e-12, directions)
    to_low = (low - origins) * inverse
    to_high = (high - origins) * inverse
    enter = torch.minimum(to_low, to_high).amax(-1).clamp_min(0)
    leave = torch.maximum(to_low, to_high).amin(-1)
    return enter, leave
