"""The numbers that define a splat run. A run stores them, so the defaults may change freely."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from raykiln.ops.splat_records import Rates
from raykiln.settings.budget import Budget

COUNT_POWER = 0.5
"""The count grows as this power of the budget, and the number of steps takes the rest."""


@dataclass(frozen=True)
class Recipe:
    """Times are fractions of the budget."""

    budget: Budget
    seeds: int
    splats: int
    """The count at the start, and once it is full."""
    most_splats: int
    """However long the run is extended."""
    seed_thickness: float
    """Of a seed's width."""
    sh_degree: int
    degree_every: float
    """The harmonics gain a degree this often."""
    step_pixels: float
    """A step fits about this many of a photo's pixels: every second, say, in each direction."""
    finish_from: float
    """From this time, it fits four times as many."""
    densify_steps: int
    """Steps between one pruning and splitting and the next."""
    full_at: float
    densify_until: float
    least_weight: float
    """A splat is pruned if its blend weight is under this many pixels, in a view that sees it."""
    subject_weight: float
    """How much likelier a splat is to be split if it is in the subject's box."""
    least_pixels: float
    """No standard deviation is smaller than this many pixels of the nearest photo."""
    softness: float
    """Of Charbonnier's loss."""
    first_rates: Rates
    last_rates: Rates
    """Each rate goes from the one to the other geometrically."""
    settle_from: float
    """From this time the rates also fall in a straight line, to nearly nothing."""

    def stride_at(self, fraction: float, photo_pixels: float) -> int:
        wanted = self.step_pixels * (1 if fraction < self.finish_from else 4)
        return max(round(math.sqrt(photo_pixels / wanted)), 1)

    def extended_to(self, budget: Budget) -> Self:
        """A longer budget than the one it was chosen for buys more splats."""
        then = self.budget
        ratio = 1.0
        if budget.steps and then.steps:
            ratio = budget.steps / then.steps
        elif budget.seconds and then.seconds:
            ratio = budget.seconds / then.seconds
        if ratio <= 1:
            return self
        splats = min(round(self.splats * ratio**COUNT_POWER), self.most_splats)
        pixels = self.step_pixels * splats / self.splats
        return dataclasses.replace(self, budget=budget, splats=splats, step_pixels=pixels)

    def degree_at(self, fraction: float) -> int:
        return min(int(fraction / self.degree_every), self.sh_degree)

    def count_at(self, fraction: float) -> int:
        growth = self.splats / self.seeds
        return math.floor(self.splats / growth ** (1 - min(fraction / self.full_at, 1)))

    def rates_at(self, fraction: float) -> Rates:
        settling = min(max((1 - fraction) / (1 - self.settle_from), _LEAST_SETTLING), 1)
        pairs = zip(self.first_rates, self.last_rates, strict=True)
        rates = Rates(*(first ** (1 - fraction) * last**fraction for first, last in pairs))
        return rates._replace(**{name: settling * getattr(rates, name) for name in _SETTLING})

    def to_json(self) -> dict[str, Any]:
        rates = {"first_rates": self.first_rates._asdict(), "last_rates": self.last_rates._asdict()}
        return {**dataclasses.asdict(self), **rates}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        rates = {name: Rates(**value[name]) for name in ("first_rates", "last_rates")}
        return cls(**{**value, **rates, "budget": Budget(**value["budget"])})


_LEAST_SETTLING = 0.03
_SETTLING = [name for name in Rates._fields if name not in ("most_log_stretch", "beta1", "beta2")]
