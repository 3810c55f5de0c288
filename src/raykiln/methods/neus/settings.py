"""The flags of `--model neus`, and for how long a hash grid's density guides it."""

from dataclasses import dataclass

from raykiln.methods.settings import RateSettings
from raykiln.settings.budget import Budget


@dataclass(frozen=True, kw_only=True)
class NeusSettings(RateSettings):
    pass


def guide_budget(budget: Budget, settings: NeusSettings) -> Budget:
    """The guide need only find the rough shape, so its part shrinks as the budget grows."""
    if budget.steps is not None:
        return Budget(steps=min(max(budget.steps // 4, 64), 600))
    assert budget.seconds is not None
    return Budget(seconds=min(0.3 * budget.seconds, 0.8 * budget.seconds**0.5))
