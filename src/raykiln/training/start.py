"""A trainer for a new run, or for one that is resumed."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from raykiln.data.pixels import PixelStore
from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.methods.build import new_model
from raykiln.methods.ngp.defaults import Effort
from raykiln.protocols import SceneInfo
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import Compute
from raykiln.settings.data import DataSettings
from raykiln.settings.train import ModelSettings, TrainSettings
from raykiln.settings.values import values_of
from raykiln.training.budget import Budget
from raykiln.training.loop import Progress, Trainer
from raykiln.training.saved import RunDefinition, SavedRun, snapshot
from raykiln.training.shards import drawer_for
from raykiln.training.team import Team
from raykiln.volume.field import Field


def fixed_settings(settings: TrainSettings) -> dict[str, Any]:
    return {**values_of(settings, DataSettings), **values_of(settings, ModelSettings)}


@dataclass(frozen=True)
class Job:
    settings: TrainSettings
    folder: RunFolder
    scene: Scene
    store: PixelStore
    compute: Compute
    field: Field | None
    team: Team


def begin(job: Job) -> tuple[Trainer, RunDefinition]:
    """The leader designs the model, and the other ranks open a copy of it."""
    settings, scene, team, budget = job.settings, job.scene, job.team, _budget(job, None)
    if not team.leads:
        return _restore(job, SavedRun(job.folder, team.share(None)))
    cameras = tuple(frame.camera for frame in job.store.frames)
    data = scene.location, values_of(settings, DataSettings)
    scene_info = SceneInfo(scene.bounds, scene.up, cameras, *data)
    torch.manual_seed(settings.seed)
    effort = Effort.of(budget.seconds and budget.seconds * team.size, budget.steps, job.compute)
    model, design = new_model(
        settings, scene_info, job.store, scene.near, effort, job.compute, job.field
    )
    own_field = None if job.field is None else type(job.field).__qualname__
    drawer = drawer_for(job.store, scene.background, job.compute)
    trainer = Trainer(model, drawer, budget, settings.seed, Progress(), team)
    definition = RunDefinition(fixed_settings(settings), design, own_field)
    team.share(snapshot(definition, trainer))
    return trainer, definition


def resume(job: Job, saved: SavedRun) -> tuple[Trainer, RunDefinition]:
    trainer, definition = _restore(job, saved)
    if job.team.leads:
        progress = trainer.progress
        job.folder.note_resuming(progress.step, progress.seconds, progress.fraction)
    return trainer, definition


def _budget(job: Job, saved: SavedRun | None) -> Budget:
    if job.settings.seconds is not None or job.settings.steps is not None:
        return Budget(job.settings.seconds, job.settings.steps)
    return saved.budget if saved else Budget(seconds=30 if job.compute.backend == "cuda" else 120)


def _restore(job: Job, saved: SavedRun) -> tuple[Trainer, RunDefinition]:
    cameras, root = [frame.camera for frame in job.store.frames], job.scene.root
    if len(cameras) != len(saved.scene_info.cameras) or not all(
        map(Camera.is_like, cameras, saved.scene_info.cameras)
    ):
        raise RaykilnError(
            f"Cannot resume {job.folder.checkpoint}: the training views of {root} are not those "
            f"that it was trained on, from {saved.scene_info.data}. Give another --out."
        )
    model = saved.model(job.compute, job.field)
    model.scene_info = dataclasses.replace(model.scene_info, data=job.scene.location)
    model.load_moments(saved.moments)
    drawer = drawer_for(job.store, job.scene.background, job.compute)
    drawer.errors.copy_(saved.tile_errors)
    seed = saved.definition.settings["seed"]
    trainer = Trainer(model, drawer, _budget(job, saved), seed, saved.progress, job.team)
    return trainer, saved.definition
