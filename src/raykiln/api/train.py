"""Training a run, or resuming it."""

import dataclasses
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from raykiln.api.poses import ensure_posed
from raykiln.api.world import box_to_model
from raykiln.data.read import read_scene
from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import as_vector
from raykiln.geometry.placement import IDENTITY, Placement
from raykiln.methods.job import Job
from raykiln.methods.options import TrainPlan, plan_training
from raykiln.protocols import SceneInfo
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import MetricsLog
from raykiln.runtime.devices import Compute, choose_compute
from raykiln.runtime.faults import device_faults_explained
from raykiln.runtime.progress import Bar, warn
from raykiln.runtime.ranks import joined_ranks, local_rank
from raykiln.runtime.signals import deferred_signals
from raykiln.settings.budget import Budget
from raykiln.settings.data import DataSettings
from raykiln.settings.train import TrainSettings
from raykiln.settings.values import defaults_of, flag_words, parse_size, values_of
from raykiln.training import callbacks
from raykiln.training.loop import Callback, Progress, Trainer
from raykiln.training.saved import RunDefinition, SavedRun, find_saved, save_run
from raykiln.training.start import begin, resume
from raykiln.viewer.live import LiveView
from raykiln.volume.field import Field

_LOG_SECONDS = 1.0
_DEFAULT_SECONDS = 120
_DEFAULT_SECONDS_ON_TRITON = 30


@dataclass(frozen=True)
class TrainReport:
    run: Path
    steps: int
    train_seconds: float
    """Over the whole run, as are `steps` and `samples_per_second`."""
    startup_seconds: float
    """Loading and compiling, this time."""
    samples_per_second: float
    train_psnr: float
    device: str
    backend: str
    rank: int
    ranks: int
    """Under torchrun: this process's number, and how many trained together."""
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict, hash=False)
    """The method's own, such as `splats`. Each is an attribute too."""

    def __getattr__(self, name: str) -> float:
        try:
            return vars(self)["figures"][name]
        except KeyError:
            raise AttributeError(f"TrainReport has no attribute {name!r}") from None

    def to_json(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        figures = values.pop("figures")
        return {**values, **figures}


def train(
    data: str | Path, out: str | Path, *, field: Field | None = None, **options: Any
) -> TrainReport:
    """Train on the data set `data` into the folder `out`, resuming the run if one is there.

    `options` are those of `raykiln train`. `field` trains a field of your own.
    """
    started = time.perf_counter()
    plan = plan_training(options, own_field=field is not None)
    settings = plan.run
    folder = RunFolder(Path(out))
    source = Path(data)
    if not source.exists():
        raise RaykilnError(f"{data} does not exist.")
    compute = choose_compute(settings.device, settings.backend, local_rank())
    with ExitStack() as stack:
        how = "call train() again" if field else f"run: {_command(source, folder, plan)}"
        stack.enter_context(device_faults_explained(f"To resume from the last checkpoint, {how}"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        ranks = stack.enter_context(joined_ranks(compute))
        if ranks.is_leader:
            stack.enter_context(folder.writing())
            for warning in plan.warnings:
                warn(warning)
        saved = find_saved(folder, ranks)
        if saved:
            saved.require_field(field)
            # A setting that is newer than the run had its default then.
            then = {**defaults_of(DataSettings), **saved.definition.settings}
            folder.require_same_settings(then, plan.fixed())
        # Poses found here would be on the leader's disk alone.
        posed = ensure_posed(source, folder.path, settings) if ranks.count == 1 else source
        scene = read_scene(posed, settings)
        scene = scene.placed(_placement(scene, saved, field))
        if not scene.split("train"):
            raise RaykilnError(f"{data} has no training views.")
        job = Job(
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
        live: list[Callback] = []
        has_work = not saved or saved.progress.fraction_of(job.budget, saved.progress.step) < 1
        if settings.view and ranks.is_leader and has_work:
            view = stack.enter_context(LiveView(folder.path))
            live.append(lambda method, progress: view(method.model, progress))
        if saved:
            definition = saved.definition
            trainer = resume(job, saved, stack)
            if ranks.is_leader:
                progress = trainer.progress
                folder.note_resuming(progress.step, progress.seconds, progress.fraction)
        else:
            own_field = None if field is None else type(field).__qualname__
            definition = RunDefinition(plan.kind, plan.fixed(), own_field)
            trainer = begin(job, definition, folder.checkpoint, stack, live)
            started += trainer.progress.seeding_seconds  # they count as training
        del saved
        if not trainer.is_finished:
            trainer.warm_up()
        startup_seconds = time.perf_counter() - started
        if not trainer.is_finished:
            recorders = []
            if ranks.is_leader:
                recorders = stack.enter_context(
                    _recorders(folder, scene, settings, trainer.progress)
                )
            _run(trainer, definition, folder, settings.save_every, [*recorders, *live])
    return _report(folder, trainer, compute, startup_seconds)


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


@contextmanager
def _recorders(
    folder: RunFolder, scene: Scene, settings: TrainSettings, progress: Progress
) -> Iterator[list[Callback]]:
    """The log, the previews and the progress bar."""
    camera = (scene.split("val") or scene.split("train"))[0].camera
    with (
        closing(MetricsLog(folder.metrics, progress.step)) as log,
        Bar("Training", progress.fraction) as bar,
    ):
        yield [
            callbacks.every(_LOG_SECONDS, callbacks.log_to(log), progress),
            callbacks.every(settings.save_every, callbacks.preview_in(folder, camera), progress),
            callbacks.show_on(bar),
        ]


def _run(
    trainer: Trainer,
    definition: RunDefinition,
    folder: RunFolder,
    save_every: float,
    watchers: list[Callback],
) -> None:
    def save(*_: object) -> None:
        save_run(folder, definition, trainer)

    with deferred_signals() as stop:
        trainer.run([callbacks.every(save_every, save, trainer.progress), *watchers], stop)
        if not trainer.is_finished:
            save()
            raise folder.interrupted(trainer.progress.step, stop.signal_number)


def _report(
    folder: RunFolder, trainer: Trainer, compute: Compute, startup_seconds: float
) -> TrainReport:
    progress = trainer.progress
    return TrainReport(
        run=folder.path,
        steps=progress.step,
        train_seconds=progress.seconds,
        startup_seconds=startup_seconds,
        samples_per_second=progress.samples / (progress.seconds - progress.seeding_seconds),
        train_psnr=progress.psnr,
        device=str(compute.device),
        backend=compute.backend,
        rank=trainer.ranks.rank,
        ranks=trainer.ranks.count,
        figures=dict(trainer.method.figures()),
    )
