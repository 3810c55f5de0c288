"""The numbers that define a Plenoxels model. A run stores them, so defaults may change freely.

Sizes and rates are empirical power laws of the budget's *scale*, as those of the hash grid are.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raykiln.methods.plenoxels.settings import MOST_RESOLUTION, PlenoxelsSettings
from raykiln.ops.march import BRICK
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.runtime.threads import thread_count
from raykiln.settings.budget import Budget

_UNIT_CORE_SECONDS = 240
_UNIT_STEPS = 8000
"""Each of these two is a scale of 1."""
_CORES_PER_GPU = 8
"""A guess at what a card is worth in plain PyTorch."""
_LEAST_SCALE = 0.002
_BATCH_POWER = 0.3
_STAGES = ((0.0, 0.3), (0.05, 0.55), (0.3, 1.0), (0.45, 1.0))
"""The fraction of the budget at which each stage begins, and its share of the last resolution."""
_COARSEST = 16


@dataclass(frozen=True)
class Recipe:
    stages: list[tuple[float, int]]
    """The fraction of the budget at which each begins, by pruning the grid; and its resolution."""
    rays: int
    """In a step of the last stage. A coarser grid takes fewer."""
    colour_rate: float
    density_rate: float
    view_share: float = 0.3
    """Of the colour's rate, for the terms that depend on the direction."""
    step: float = 1.0
    render_step: float = 0.5
    """March steps, in cells."""
    faintest: float = 0.002
    """A sample with less alpha is dropped."""
    stop: float = 0.01
    """The transmittance at which a ray is closed."""
    huber: float = 0.1
    decay: float = 0.95
    floor: float = 1e-5
    """These two are RMSProp's."""
    colour_smoothing: float = 0.005
    density_smoothing: float = 0.1
    """How far one neighbour can pull a vertex in a round, as a share of the learning rate."""
    knee: float = 0.5
    """The difference between neighbours under which the total variation is quadratic."""
    least_weight: float = 0.02
    """A cell is pruned unless the rays of some step gave one of its corners this much weight."""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        return cls(**value)


def budget_scale(budget: Budget, compute: Compute, rank_count: int) -> float:
    """How much work a budget buys: 1 for two minutes on two cores."""
    if budget.steps is None:
        assert budget.seconds is not None
        cores = _CORES_PER_GPU if compute.is_gpu else thread_count()
        scale = budget.seconds * rank_count * cores / _UNIT_CORE_SECONDS
    else:
        share = budget.steps / _UNIT_STEPS
        scale = min(share, share ** (1 / (1 - _BATCH_POWER)))  # a short run has smaller steps
    return max(scale, _LEAST_SCALE)


def choose_recipe(settings: PlenoxelsSettings, scene_info: SceneInfo, scale: float) -> Recipe:
    """A larger budget buys a finer grid, though never one whose cells are smaller than a pixel."""
    bounds = scene_info.bounds
    pixels = [np.linalg.norm(c.position - bounds.centre) / c.fx for c in scene_info.cameras]
    across = 2 * bounds.radius / float(np.median(pixels))
    finest = settings.grid_resolution or min(384 * scale**0.27, across, MOST_RESOLUTION)
    rate = settings.learning_rate or min(0.55 * scale**-0.1, 0.8)
    return Recipe(
        stages=[(begins, _in_bricks(share * finest)) for begins, share in _STAGES],
        rays=round(8192 * min(scale, 1) ** _BATCH_POWER),
        colour_rate=rate,
        # Any slower, and surfaces stay foggy so as to average out the colours' noise.
        density_rate=0.65 * rate,
    )


def _in_bricks(resolution: float) -> int:
    return max(BRICK * round(resolution / BRICK), _COARSEST)
