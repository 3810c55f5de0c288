"""The numbers that define a NeuS model. A run stores them, so defaults may change freely."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raykiln.methods.neus.settings import NeusSettings
from raykiln.ops.hashgrid import GridLayout
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.runtime.threads import thread_count
from raykiln.settings.budget import Budget

_LEVELS = 8
_RATE = 0.04
_PRESSURE_STEPS = 400
_UNIT_CORE_SECONDS = 240
_UNIT_STEPS = 4000
"""Each of these two is a scale of 1."""
_GPU_SCALE = 8


@dataclass(frozen=True)
class Recipe:
    """Lengths are in the unit cube."""

    layout: GridLayout
    gains: tuple[float, ...]
    """The distance that each level's first feature stands for. They set how fast it moves."""
    first_resolution: int
    """Of the shape that the guide gives. Levels that are no finer are open from the start."""
    first_width: float
    width: float
    """1/s in NeuS: how far the opacity is spread across the surface, at first and in the end."""
    refined_at: float
    """The fraction of the budget by which the surface is sharp and every level is open."""
    stencil: float
    """The shortest arm of the differences that give normals."""
    near: float
    """Where rays start, in local space."""
    rays: int
    rate: float
    huber: float
    eikonal: float
    curvature: float
    pressure: float
    """The weights of three losses on the distance."""

    def width_at(self, fraction: float) -> float:
        done = min(fraction / self.refined_at, 1)
        return self.first_width * (self.width / self.first_width) ** done

    def pressure_at(self, step: int, fraction: float) -> float:
        """It ends early even in a long run, or a plain surface would swell to its silhouettes."""
        return self.pressure * max(1 - max(step / _PRESSURE_STEPS, fraction / self.refined_at), 0)

    def open_levels(self, fraction: float) -> int:
        """The last opens well before the surface is sharp, so that it has time to learn."""
        done = min(1.5 * fraction / self.refined_at, 1)
        finest = self.first_resolution * (self.layout.finest / self.first_resolution) ** done
        return int((self.layout.rows[:, 0] <= max(finest + 0.5, self.first_resolution)).sum())

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        layout = GridLayout(**value["layout"])
        return cls(**{**value, "layout": layout, "gains": tuple(value["gains"])})


def budget_scale(budget: Budget, compute: Compute, rank_count: int) -> float:
    """How much work a budget buys. It is 1 for two minutes on two CPU cores."""
    if budget.seconds is None:
        assert budget.steps is not None
        scale = budget.steps / _UNIT_STEPS
    else:
        scale = budget.seconds * rank_count * thread_count() / _UNIT_CORE_SECONDS
    return min(max(scale * (_GPU_SCALE if compute.is_gpu else 1), 0.01), 30)


def choose_recipe(
    settings: NeusSettings, scene_info: SceneInfo, near: float, scale: float, compute: Compute
) -> Recipe:
    """The constants are empirical. Most lengths follow the smallest detail that can be learnt."""
    bounds = scene_info.bounds
    cameras = scene_info.cameras
    distance = np.median([np.linalg.norm(camera.position - bounds.centre) for camera in cameras])
    side = 2 * (1 + bounds.shell) * bounds.radius
    pixel = max(distance, bounds.radius) / np.median([camera.fx for camera in cameras]) / side
    # The photos show nothing finer than a pixel, and a short run cannot train that many cells.
    detail = min(max(float(pixel), 0.0014 * scale**-0.25), 1 / 32)
    layout = GridLayout(_LEVELS, _log2_entries(detail, scale), 16, round(1.4 / detail))
    # Coarser levels move the surface faster. The finest would only roughen it.
    gains = [0.25 * (detail / cells) ** 0.5 for cells in layout.rows[:-1, 0].tolist()]
    return Recipe(
        layout=layout,
        gains=(*gains, 0.0),
        first_resolution=min(4 * round(0.2 / detail), 128),
        first_width=max(0.003, 0.6 * detail),
        width=0.25 * detail,
        refined_at=0.7,
        stencil=detail,
        near=near / bounds.radius,
        rays=2**15 if compute.is_gpu else round(4096 * scale**0.25),
        rate=settings.learning_rate or _RATE,
        huber=0.05,
        eikonal=0.005,
        # A longer run has less noise to smooth away, and more detail to keep.
        curvature=min(0.0035 * scale**-0.25, 0.007),
        # Only silhouettes hold it back enough. Without them it fills in under the subject.
        pressure=0.0 if bounds.unbounded else 0.0004,
    )


def _log2_entries(detail: float, scale: float) -> int:
    """No network tells apart the places that share an entry, so the tables are large."""
    return min(round(math.log2(16 / detail**2)), round(19.6 + math.log2(scale) / 2), 21)
