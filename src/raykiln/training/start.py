"""A trainer for a new run, or for one that is resumed."""

import dataclasses
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import torch

from raykiln.errors import Interrupted, RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.methods.job import Job
from raykiln.methods.registry import Guide, entry_of
from raykiln.methods.settings import RefineSettings
from raykiln.protocols import Method, Renderer
from raykiln.runtime.progress import Bar
from raykiln.runtime.signals import deferred_signals
from raykiln.sampling.rig import given_cameras, with_start
from raykiln.training.callbacks import show_on
from raykiln.training.first_poses import FirstPoses, find_first_poses
from raykiln.training.loop import Callback, Progress, Trainer
from raykiln.training.saved import RunDefinition, SavedRun, from_leader


class _TrainedGuide(NamedTuple):
    model: Renderer | None
    seconds: float


def begin(
    job: Job,
    definition: RunDefinition,
    path: Path,
    stack: ExitStack,
    watchers: Sequence[Callback] = (),
) -> Trainer:
    """The leader creates the model, and every rank goes on from a copy of it.

    `path` is the checkpoint to be, `stack` closes the sampler, and `watchers` are shown any guide.
    """
    return _begin(job, find_first_poses(job), definition, path, stack, watchers)


def _begin(
    job: Job,
    poses: FirstPoses,
    definition: RunDefinition,
    path: Path,
    stack: ExitStack,
    watchers: Sequence[Callback],
) -> Trainer:
    entry = entry_of(definition.kind)
    guide = _TrainedGuide(None, 0.0)
    if entry.guide and entry.guide.is_needed(job.scene):
        guide = _train_guide(job, poses._replace(seconds=0.0), entry.guide, path, watchers)
    posed_job = poses.applied_to(job)
    sampler = _open_sampler(posed_job, definition, stack)
    saved = None
    if job.ranks.is_leader:
        start = time.perf_counter()
        torch.manual_seed(job.seed)
        state = entry.module().create(posed_job, sampler, guide.model)
        if poses.corrections is not None:
            state = with_start(state, poses.corrections)
        seconds = guide.seconds + time.perf_counter() - start if entry.guide else 0.0
        seconds += poses.seconds
        progress = Progress(seconds=seconds, seeding_seconds=seconds)
        saved = SavedRun(path, definition, state, job.budget, progress)
    saved = from_leader(saved, path, job.ranks)
    assert saved
    return _trainer(job, saved, sampler)


def resume(job: Job, saved: SavedRun, stack: ExitStack) -> Trainer:
    """`stack` closes the sampler."""
    _require_same_views(job, saved)
    return _trainer(job, saved, _open_sampler(job, saved.definition, stack))


def _open_sampler(job: Job, definition: RunDefinition, stack: ExitStack) -> Any:
    return stack.enter_context(closing(entry_of(definition.kind).module().open_sampler(job)))


def _trainer(job: Job, saved: SavedRun, sampler: Any) -> Trainer:
    # The data set may have moved since the run began.
    scene_info = dataclasses.replace(saved.state.scene_info, data=job.scene_info.data)
    saved = dataclasses.replace(saved, state=saved.state._replace(scene_info=scene_info))
    return Trainer(saved.resume(job, sampler), job.budget, job.seed, saved.progress, job.ranks)


def has_same_views(job: Job, saved: SavedRun) -> bool:
    now = job.scene_info.cameras
    then = given_cameras(saved.state)
    return len(now) == len(then) and all(map(Camera.is_like, now, then))


def _require_same_views(job: Job, saved: SavedRun) -> None:
    if not has_same_views(job, saved):
        raise RaykilnError(
            f"Cannot resume {saved.path}: the training views of {job.scene.root} are not those "
            f"that it was trained on, from {saved.state.scene_info.data}. Give another --out."
        )


def _train_guide(
    job: Job, poses: FirstPoses, guide: Guide, path: Path, watchers: Sequence[Callback]
) -> _TrainedGuide:
    """Its pixels are freed before the method that it guides opens a sampler of its own."""

    def watch(method: Method, progress: Progress) -> None:
        for watcher in watchers:  # to them, the run itself has not begun
            watcher(method, dataclasses.replace(progress, step=0, fraction=0.0))

    settings = guide.settings or entry_of(guide.kind).settings()
    if isinstance(settings, RefineSettings) and isinstance(job.settings, RefineSettings):
        settings = dataclasses.replace(settings, refine=job.settings.refine)
    guide_job = dataclasses.replace(
        job, settings=settings, budget=guide.budget(job.budget, job.settings)
    )
    with ExitStack() as stack:
        trainer = _begin(guide_job, poses, RunDefinition(guide.kind, {}), path, stack, watchers)
        trainer.warm_up()
        # Compiling does not count as training, so the renderer's kernels are compiled now too.
        trainer.method.model.render(job.scene_info.cameras[0].resized(8, 8))
        callbacks: list[Callback] = [watch]
        if job.ranks.is_leader:
            callbacks.append(show_on(stack.enter_context(Bar("Seeding"))))
        with deferred_signals() as stop:
            trainer.run(callbacks, stop)
    if not trainer.is_finished or stop.signal_number:
        raise Interrupted("Stopped while seeding, with nothing to save yet.", stop.signal_number)
    return _TrainedGuide(trainer.method.model, trainer.progress.seconds)
