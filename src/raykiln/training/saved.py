"""A run as its checkpoint holds it."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.methods.build import open_model
from raykiln.protocols import SceneInfo
from raykiln.runs.checkpoint import Checkpoint, write_checkpoint
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import Compute
from raykiln.runtime.faults import is_device_fault
from raykiln.training.budget import Budget
from raykiln.training.loop import Progress, Trainer
from raykiln.training.shards import ShardDrawer
from raykiln.training.team import Team
from raykiln.volume.field import Field
from raykiln.volume.model import Model

_KIND = "field"


@dataclass(frozen=True)
class RunDefinition:
    settings: dict[str, Any]
    """Those that cannot change on resuming."""
    design: dict[str, Any]
    """What `methods.build.open_model` needs."""
    own_field: str | None
    """The class of a user's field."""


def snapshot(definition: RunDefinition, trainer: Trainer) -> Checkpoint:
    model = trainer.model
    record = {
        **dataclasses.asdict(definition),
        "staging": model.scene_info.to_json(),
        "budget": dataclasses.asdict(trainer.budget),
        "progress": dataclasses.asdict(trainer.progress),
    }
    tensors = {
        **{f"model.{name}": value for name, value in model.state_dict().items()},
        **{f"moments.{name}": value for name, value in model.moments.items()},
        "tile_errors": trainer.drawer.errors,
    }
    return Checkpoint(_KIND, record, tensors)


def save_run(folder: RunFolder, definition: RunDefinition, trainer: Trainer) -> None:
    """Every rank calls this, and the leader writes."""
    if isinstance(trainer.drawer, ShardDrawer):
        trainer.drawer.pool_errors()
    if trainer.team.leads:
        write_checkpoint(folder.checkpoint, snapshot(definition, trainer))


def find_saved(folder: RunFolder, team: Team) -> "SavedRun | None":
    """The run in the leader's folder, if there is one."""
    exists = team.leads and folder.checkpoint.exists()
    checkpoint = team.share(folder.read(_KIND) if exists else None)
    return SavedRun(folder, checkpoint) if checkpoint else None


class SavedRun:
    def __init__(self, folder: RunFolder, checkpoint: Checkpoint | None = None) -> None:
        self._path = folder.checkpoint
        checkpoint = checkpoint or folder.read(_KIND)
        record, self._tensors = checkpoint.record, checkpoint.tensors
        self.definition = RunDefinition(record["settings"], record["design"], record["own_field"])
        self.scene_info = SceneInfo.from_json(record["staging"])
        self.budget = Budget(**record["budget"])
        self.progress = Progress(**record["progress"])
        self.tile_errors = self._tensors["tile_errors"]
        self.moments = self._group("moments.")

    def _group(self, prefix: str) -> dict[str, Tensor]:
        named = self._tensors.items()
        return {name.removeprefix(prefix): v for name, v in named if name.startswith(prefix)}

    def model(self, compute: Compute, field: Field | None) -> Model:
        own = self.definition.own_field
        if own and field is None:
            raise RaykilnError(
                f"{self._path} was trained with your own field, {own}. "
                "Open it from Python, passing one as field=..."
            )
        if field is not None and not own:
            raise RaykilnError(f"{self._path} holds a built-in model, so it takes no field.")
        try:
            state = self._group("model.")
            return open_model(self.definition.design, state, self.scene_info, compute, field)
        except RuntimeError as error:
            if is_device_fault(error):
                raise
            raise RaykilnError(f"{self._path} does not fit the model: {error}") from error
