"""The flags of `--model splat`, and when and for how long a hash grid guides the seeding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from raykiln.methods.settings import HarmonicsSettings, RefineSettings
from raykiln.settings.budget import Budget
from raykiln.settings.values import require_range

if TYPE_CHECKING:
    from raykiln.data.scene import Scene


@dataclass(frozen=True, kw_only=True)
class SplatSettings(RefineSettings, HarmonicsSettings):
    max_splats: int | None = None
    """The most splats to grow. Each takes under 1 kB while training. By default the count follows
    the budget and how much the photos show."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "sh_degree", 0, 3)
        require_range(self, "max_splats", 100, 20_000_000)


def needs_guide(scene: "Scene") -> bool:
    """The hash grid finds a lone subject from its silhouettes, and takes any lens.

    Where the photos show the surroundings too, stereo matching is quicker and more exact.
    """
    return not scene.bounds.unbounded or any(frame.camera.lens.fisheye for frame in scene.frames)


def guide_budget(budget: Budget, settings: SplatSettings) -> Budget:
    """The hash grid need only find the surfaces, so its part shrinks as the budget grows.

    Refining cameras takes it longer, but is far quicker there: each of its steps sees every photo.
    """
    factor = 2.5 if settings.moves_cameras else 1
    if budget.steps is not None:
        return Budget(steps=round(factor * min(max(budget.steps // 4, 64), 400)))
    assert budget.seconds is not None
    return Budget(seconds=min(0.25 * budget.seconds, factor * 0.5 * budget.seconds**0.5))
