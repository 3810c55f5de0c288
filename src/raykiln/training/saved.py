"""A run as its checkpoint holds it."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Self

import safetensors.torch

from raykiln.errors import RaykilnError
from raykiln.methods.job import Job
from raykiln.methods.options import method_defaults, option_defaults
from raykiln.methods.registry import METHODS, OWN_FIELD, entry_of
from raykiln.protocols import LoadedModel, Method, MethodState, SceneInfo
from raykiln.runs.checkpoint import Checkpoint
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import Compute
from raykiln.runtime.faults import is_device_fault
from raykiln.runtime.ranks import Ranks
from raykiln.settings.budget import Budget
from raykiln.settings.values import defaults_of
from raykiln.training.loop import Progress
from raykiln.volume.field import Field

_CHECKPOINT_KIND = "field"


@dataclass(frozen=True)
class RunDefinition:
    """What a run was asked to be."""

    kind: str
    """Of its method, in the registry."""
    settings: dict[str, Any]
    """Those that never change."""
    own_field: str | None = None
    """The class of a user's field."""
    preferences: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those that may change when the run is resumed."""

    def options(self) -> dict[str, Any]:
        """The keywords of `train` that give this run."""
        # Format 1 also stored the flags of the methods that were not chosen.
        others = method_defaults().keys() - defaults_of(entry_of(self.kind).settings).keys()
        known = option_defaults().keys() - others
        return {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in (self.settings | self.preferences).items()
            if name in known
        }


@dataclass(frozen=True)
class SavedRun:
    path: Path
    """Of the checkpoint, for messages."""
    definition: RunDefinition
    state: MethodState
    budget: Budget
    progress: Progress

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        return cls.from_checkpoint(folder.checkpoint, folder.read(_CHECKPOINT_KIND))

    @classmethod
    def from_checkpoint(cls, path: Path, checkpoint: Checkpoint) -> Self:
        record = checkpoint.record
        _require_understood(path, record["method"], record["constants"])
        scene_info = _with_own_poses(SceneInfo.from_json(record["scene_info"]), path.parent)
        definition = RunDefinition(
            record["method"], record["settings"], record["own_field"], record.get("preferences", {})
        )
        return cls(
            path=path,
            definition=definition,
            state=MethodState(scene_info, record["design"], checkpoint.tensors),
            budget=Budget(**record["budget"]),
            progress=Progress(**record["progress"]),
        )

    def to_checkpoint(self) -> Checkpoint:
        record = {
            "method": self.definition.kind,
            "constants": dict(entry_of(self.definition.kind).module().CONSTANTS),
            "settings": self.definition.settings,
            "own_field": self.definition.own_field,
            "preferences": self.definition.preferences,
            "design": self.state.design,
            "scene_info": self.state.scene_info.to_json(),
            "budget": dataclasses.asdict(self.budget),
            "progress": dataclasses.asdict(self.progress),
        }
        return Checkpoint(_CHECKPOINT_KIND, record, self.state.tensors)

    def load(self, compute: Compute, field: Field | None) -> LoadedModel:
        self.require_field(field)
        with self._misfits_explained():
            model = entry_of(self.definition.kind).module().load(self.state, compute, field)
        model.trained_steps = self.progress.step
        return model

    def resume(self, job: Job, sampler: Any) -> Method:
        with self._misfits_explained():
            return entry_of(self.definition.kind).module().resume(job, sampler, self.state)

    def require_field(self, field: Field | None) -> None:
        own = self.definition.own_field
        if own and field is None:
            raise RaykilnError(
                f"{self.path} was trained with your own field, {own}. "
                "Open it from Python, passing one as field=..."
            )
        if field is not None and not own:
            raise RaykilnError(f"{self.path} holds a built-in model, so it takes no field.")

    @contextmanager
    def _misfits_explained(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if is_device_fault(error):
                raise
            raise RaykilnError(f"{self.path} does not fit the model: {error}") from error


def _with_own_poses(scene_info: SceneInfo, run: Path) -> SceneInfo:
    """Poses that were found inside a run are wherever the run is now."""
    poses = RunFolder(run).poses
    # A Windows path splits at either kind of slash, so the run may come from any system.
    if PureWindowsPath(scene_info.data or "").name == poses.name and poses.is_dir():
        return dataclasses.replace(scene_info, data=str(poses.resolve()))
    return scene_info


def _require_understood(path: Path, kind: str, constants: dict[str, float]) -> None:
    if kind not in (*METHODS, OWN_FIELD):
        raise RaykilnError(
            f"{path} holds a {kind} model, which this raykiln does not know. Upgrade raykiln."
        )
    ours = entry_of(kind).module().CONSTANTS
    for name in sorted(ours.keys() | constants.keys()):
        if ours.get(name) != constants.get(name):
            raise RaykilnError(
                f"{path} was trained with {name} = {constants.get(name)}, and this raykiln has "
                f"{ours.get(name)}. Open it with the version that trained it."
            )


def find_saved(folder: RunFolder, ranks: Ranks) -> SavedRun | None:
    """The run in the leader's folder, if there is one."""
    exists = ranks.is_leader and folder.checkpoint.exists()
    return from_leader(SavedRun.read(folder) if exists else None, folder.checkpoint, ranks)


def from_leader(saved: SavedRun | None, path: Path, ranks: Ranks) -> SavedRun | None:
    """The leader's `saved` on every rank, so that no other machine needs to see the run folder."""
    if ranks.count == 1:
        return saved
    record = tensors = b""
    if ranks.is_leader and saved:
        checkpoint = saved.to_checkpoint()
        record = json.dumps(checkpoint.record).encode()
        tensors = safetensors.torch.save(checkpoint.host_tensors())
    record = ranks.broadcast_bytes(record)
    tensors = ranks.broadcast_bytes(tensors)
    if not record:
        return None
    checkpoint = Checkpoint(_CHECKPOINT_KIND, json.loads(record), safetensors.torch.load(tensors))
    return SavedRun.from_checkpoint(path, checkpoint)
