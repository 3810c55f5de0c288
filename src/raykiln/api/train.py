"""Training a run, or resuming it."""

import dataclasses
import shlex
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from raykiln.api.poses import ensure_posed
from raykiln.api.train_report import TrainReport, report_on
from raykiln.api.verbs import verb
from raykiln.api.world import box_to_model
from raykiln.data.read import read_scene
from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import as_vector
from raykiln.geometry.placement import IDENTITY, Placement
from raykiln.methods.job import Job
from raykiln.methods.options import TrainPlan, option_defaults, plan_training, run_settings
from raykiln.methods.registry import METHODS
from raykiln.methods.settings import RefineSettings
from raykiln.protocols import SceneInfo
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import Compute, choose_compute
from raykiln.runtime.faults import device_faults_explained
from raykiln.runtime.progress import warn
from raykiln.runtime.ranks import Ranks, joined_ranks, local_rank
from raykiln.settings.budget import Budget
from raykiln.settings.data import DataSettings
from raykiln.settings.train import TrainSettings
from raykiln.settings.values import flag_words, parse_size, values_of
from raykiln.settings.view import ServerSettings, ViewSettings
from raykiln.training.loop import Callback
from raykiln.training.refined_cameras import write_refined_cameras
from raykiln.training.saved import RunDefinition, SavedRun, find_saved
from raykiln.training.session import train_in
from raykiln.training.start import begin, resume
from raykiln.viewer.live import LiveView
from raykiln.volume.field import Field

_DEFAULT_SECONDS = 120
_DEFAULT_SECONDS_ON_TRITON = 30


@verb(TrainSettings, *(entry.settings for entry in METHODS.values()))
def train(
    data: str | Path, out: str | Path | None = None, *, field: Field | None = None, **options: Any
) -> TrainReport:
    """Train on the data set `data` into the folder `out`, resuming the run if one is there.

    `options` are those of `raykiln train`. A run remembers its own, and its data, so `train(run)`
    resumes it. `field` trains a field of your own.
    """
    started = time.perf_counter()
    settings = run_settings(options)
    folder = RunFolder(Path(data if out is None else out))
    if not Path(data).exists():
        raise RaykilnError(f"{data} does not exist.")
    compute = choose_compute(settings.device, settings.backend, local_rank())
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        ranks = stack.enter_context(joined_ranks(compute))
        if ranks.is_leader:
            if not folder.checkpoint.exists():  # a mistake should not leave a new folder behind
                _require_out(data, out)
                plan_training(options, field is not None)
            stack.enter_context(folder.writing())
        saved = find_saved(folder, ranks)
        plan = _plan(options, saved, field, folder)
        source = _data_of(saved) if saved and out is None else Path(data)
        how = "call train() again" if field else f"run: {_command(source, folder, plan)}"
        stack.enter_context(device_faults_explained(f"To resume from the last checkpoint, {how}"))
        for warning in plan.warnings if ranks.is_leader else ():
            warn(warning)
        # Poses found here would be on the leader's disk alone.
        posed = ensure_posed(source, folder.path, plan.run) if ranks.count == 1 else source
        job = job_for(posed, plan, saved, field, compute, ranks)
        watchers = _live_view(folder, plan.run, job, saved, stack)
        own_field = None if field is None else type(field).__qualname__
        definition = RunDefinition(plan.kind, plan.fixed(), own_field, plan.preferences())
        if saved:
            trainer = resume(job, saved, stack)
            if ranks.is_leader:
                progress = trainer.progress
                folder.note_resuming(progress.step, progress.seconds, progress.fraction)
        else:
            trainer = begin(job, definition, folder.checkpoint, stack, watchers)
            started += trainer.progress.seeding_seconds  # they count as training
        del saved
        if not trainer.is_finished:
            trainer.warm_up()
        startup_seconds = time.perf_counter() - started
        if not trainer.is_finished:
            camera = (job.scene.split("val") or job.scene.split("train"))[0].camera
            train_in(folder, trainer, definition, plan.run.save_every, camera, watchers)
            if isinstance(job.settings, RefineSettings) and job.settings.refine != "none":
                state = trainer.method.state()  # every rank must ask
                if ranks.is_leader:
                    write_refined_cameras(folder.path, state, job.scene.split("train"))
        return report_on(folder.path, trainer, job.scene, compute, startup_seconds)


def _require_out(data: str | Path, out: str | Path | None) -> None:
    if out is None:
        raise RaykilnError(f"Give --out, the folder for the new run: {data} is no run to resume.")


def _data_of(saved: SavedRun) -> Path:
    data = saved.state.scene_info.data
    if not data or not Path(data).exists():
        raise RaykilnError(
            f"The data set is no longer at {data}. "
            f"To resume, run: raykiln train DATA --out {shlex.quote(str(saved.path.parent))}"
        )
    return Path(data)


def _plan(
    options: Mapping[str, Any], saved: SavedRun | None, field: Field | None, folder: RunFolder
) -> TrainPlan:
    """A run that is resumed supplies the options that were not given, and refuses others."""
    if saved is None:
        return plan_training(options, field is not None)
    saved.require_field(field)
    # A setting that is newer than the run had its default then.
    then = option_defaults() | saved.definition.options()
    if "model" in options:  # first, since the run's other flags may not suit another model
        folder.require_same_settings(then, {"model": options["model"]})
    plan = plan_training(then | dict(options), field is not None)
    folder.require_same_settings(then, plan.fixed())
    return plan


def job_for(
    data: Path,
    plan: TrainPlan,
    saved: SavedRun | None,
    field: Field | None,
    compute: Compute,
    ranks: Ranks,
) -> Job:
    settings = plan.run
    scene = read_scene(data, settings)
    scene = scene.placed(_placement(scene, saved, field))
    if not scene.split("train"):
        raise RaykilnError(f"{data} has no training views.")
    return Job(
        settings=plan.method,
        scene=scene,
        scene_info=_scene_info(scene, settings),
        box_is_given=settings.box is not None,
        budget=_budget(settings, saved, compute),
        seed=settings.seed,
        memory_bytes=parse_size(settings.memory, "memory"),
        compute=compute,
        ranks=ranks,
        field=field,
    )


def _live_view(
    folder: RunFolder, settings: TrainSettings, job: Job, saved: SavedRun | None, stack: ExitStack
) -> list[Callback]:
    """The page's callback, if one is wanted. `stack` stops its server."""
    has_work = not saved or saved.progress.fraction_of(job.budget, saved.progress.step) < 1
    if not (settings.view and job.ranks.is_leader and has_work):
        return []
    serving = ViewSettings(**values_of(settings, ServerSettings))
    view = stack.enter_context(LiveView(folder.path, serving))
    return [lambda method, progress: view(method.model, progress)]


def _placement(scene: Scene, saved: SavedRun | None, field: Field | None) -> Placement:
    if saved:
        return saved.state.scene_info.placement
    # A user's own field is written for the coordinates that the user knows.
    return Placement.fitting(scene.bounds) if field is None else IDENTITY


def _scene_info(scene: Scene, settings: TrainSettings) -> SceneInfo:
    bounds = scene.bounds
    if box := box_to_model(settings.box, scene.placement):
        bounds = dataclasses.replace(bounds, low=as_vector(box[:3]), high=as_vector(box[3:]))
    cameras = tuple(frame.camera for frame in scene.split("train"))
    data_settings = values_of(settings, DataSettings)
    return SceneInfo(bounds, scene.up, cameras, scene.location, data_settings, scene.placement)


def _budget(settings: TrainSettings, saved: SavedRun | None, compute: Compute) -> Budget:
    if settings.seconds is not None or settings.steps is not None:
        return Budget(settings.seconds, settings.steps)
    if saved:
        return saved.budget
    return Budget(_DEFAULT_SECONDS_ON_TRITON if compute.backend == "cuda" else _DEFAULT_SECONDS)


def _command(data: Path, folder: RunFolder, plan: TrainPlan) -> str:
    flags = [*flag_words(plan.run), *flag_words(plan.method)]
    return shlex.join(["raykiln", "train", str(data), "--out", str(folder.path), *flags])
