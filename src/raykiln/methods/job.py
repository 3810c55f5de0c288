"""What a method is told about a run, and the four functions with which it answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from raykiln.data.scene import Scene
from raykiln.protocols import LoadedModel, Method, MethodState, Renderer, SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.runtime.ranks import Ranks
from raykiln.settings.budget import Budget
from raykiln.volume.field import Field

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class Job(Generic[Settings]):
    settings: Settings
    """The method's own, of the class that its line in the registry names."""
    scene: Scene
    scene_info: SceneInfo
    """For a new model. A method may tighten its bounds, unless `box_is_given`."""
    box_is_given: bool
    budget: Budget
    """Of the whole run, with any guide."""
    seed: int
    memory_bytes: int
    """The most that a sampler's pixels may take."""
    compute: Compute
    ranks: Ranks
    field: Field | None = None
    """A user's own."""


class MethodModule(Protocol):
    """The module `method.py` in a method's folder.

    A new run is `create` on the leader, and then `resume` on every rank. So starting, resuming and
    joining all take one path, and the ranks agree even where their machines differ.
    """

    CONSTANTS: Mapping[str, float]
    """Numbers in the code on which the meaning of the stored tensors depends. A checkpoint holds
    them, and is refused if they have changed: change one only with a migration."""

    def open_sampler(self, job: Job) -> Any:
        """What the method draws its batches from. Its `close()` is called when training ends."""

    def create(self, job: Job, sampler: Any, guide: Renderer | None) -> MethodState:
        """The state before the first step. Only the leader calls this: it must not use the ranks.

        PyTorch's generator has been seeded.
        """

    def resume(self, job: Job, sampler: Any, state: MethodState) -> Method:
        """Go on from what `create` or `Method.state` gave. Its tensors may be on any device."""

    def load(self, state: MethodState, compute: Compute, field: Field | None) -> LoadedModel:
        """The model alone, for rendering."""
