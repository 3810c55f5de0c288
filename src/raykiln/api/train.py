"""Training a run, or resuming it."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from raykiln.data.pixels import PixelStore
from raykiln.data.read import read_scene
from raykiln.data.scene import Scene
from raykiln.errors import Interrupted, RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.models.build import new_model
from raykiln.models.defaults import Effort
from raykiln.models.field import Field
from raykiln.models.renderer import Staging
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import MetricsLog
from raykiln.runtime.devices import Compute, choose_compute
from raykiln.runtime.progress import Bar, note
from raykiln.runtime.signals import deferred_signals
from raykiln.settings.data import DataSettings
from raykiln.settings.train import ModelSettings, TrainSettings
from raykiln.settings.values import parse_size, values_of
from raykiln.training import callbacks
from raykiln.training.batches import RayDrawer
from raykiln.training.budget import Budget
from raykiln.training.loop import Callback, Progress, Trainer
from raykiln.training.saved import RunDefinition, SavedRun, save_run

_LOG_SECONDS = 1.0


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


def train(
    data: str | Path, out: str | Path, *, field: Field | None = None, **options: Any
) -> TrainReport:
    """Train on the data set `data` into the folder `out`, resuming the run if one is there.

    `options` are those of `raykiln train`. `field` trains a field of your own.
    """
    started = time.perf_counter()
    settings, folder = TrainSettings(**options), RunFolder(Path(out))
    if not Path(data).exists():
        raise RaykilnError(f"{data} does not exist.")
    compute = choose_compute(settings.device, settings.backend)
    with ExitStack() as stack:
        stack.enter_context(folder.writing())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        saved = SavedRun(folder) if folder.checkpoint.exists() else None
        if saved:
            folder.require_same_settings(saved.definition.settings, _fixed(settings))
        scene = read_scene(Path(data), settings)
        if not scene.split("train"):
            raise RaykilnError(f"{data} has no training views.")
        store = PixelStore(scene.split("train"), parse_size(settings.memory, "memory"))
        stack.enter_context(closing(store))
        budget = _budget(settings, saved, compute)
        if saved:
            trainer, definition = _resume(saved, folder, scene, store, budget, compute, field)
        else:
            trainer, definition = _begin(settings, scene, store, budget, compute, field)
        del saved
        startup = time.perf_counter() - started
        if trainer.progress.fraction < 1:
            trainer.warm_up()
            watchers = stack.enter_context(_watchers(folder, scene, settings, trainer.progress))
            startup = time.perf_counter() - started
            _run(trainer, folder, definition, settings, watchers)
    progress = trainer.progress
    return TrainReport(
        run=folder.path,
        steps=progress.step,
        train_seconds=progress.seconds,
        startup_seconds=startup,
        samples_per_second=progress.samples / progress.seconds,
        train_psnr=progress.psnr,
        device=str(compute.device),
        backend=compute.backend,
    )


def _fixed(settings: TrainSettings) -> dict[str, Any]:
    return {**values_of(settings, DataSettings), **values_of(settings, ModelSettings)}


def _budget(settings: TrainSettings, saved: SavedRun | None, compute: Compute) -> Budget:
    if settings.seconds is not None or settings.steps is not None:
        return Budget(settings.seconds, settings.steps)
    return saved.budget if saved else Budget(seconds=30 if compute.backend == "cuda" else 120)


def _begin(
    settings: TrainSettings,
    scene: Scene,
    store: PixelStore,
    budget: Budget,
    compute: Compute,
    field: Field | None,
) -> tuple[Trainer, RunDefinition]:
    cameras = tuple(frame.camera for frame in store.frames)
    data = str(scene.root.resolve()), values_of(settings, DataSettings)
    staging = Staging(scene.bounds, scene.up, cameras, *data)
    torch.manual_seed(settings.seed)
    effort = Effort.of(budget.seconds, budget.steps, compute)
    model, design = new_model(settings, staging, store, scene.near, effort, compute, field)
    own_field = None if field is None else type(field).__qualname__
    trainer = Trainer(model, RayDrawer(store, scene.background), budget, settings.seed, Progress())
    return trainer, RunDefinition(_fixed(settings), design, own_field)


def _resume(
    saved: SavedRun,
    folder: RunFolder,
    scene: Scene,
    store: PixelStore,
    budget: Budget,
    compute: Compute,
    field: Field | None,
) -> tuple[Trainer, RunDefinition]:
    cameras = [frame.camera for frame in store.frames]
    if len(cameras) != len(saved.staging.cameras) or not all(
        map(Camera.is_like, cameras, saved.staging.cameras)
    ):
        raise RaykilnError(
            f"Cannot resume {folder.checkpoint}: the training views of {scene.root} are not those "
            f"that it was trained on, from {saved.staging.data}. Give another --out."
        )
    model = saved.model(compute, field)
    model.staging = dataclasses.replace(model.staging, data=str(scene.root.resolve()))
    model.load_moments(saved.moments)
    drawer = RayDrawer(store, scene.background)
    drawer.errors.copy_(saved.tile_errors)
    trainer = Trainer(model, drawer, budget, saved.definition.settings["seed"], saved.progress)
    reached = f"step {saved.progress.step}, after {saved.progress.seconds:.0f} s"
    if saved.progress.fraction < 1:
        note(f"Resuming {folder.path} at {reached}.")
    else:
        note(f"{folder.path} is finished at {reached}. A larger --seconds or --steps extends it.")
    return trainer, saved.definition


@contextmanager
def _watchers(
    folder: RunFolder, scene: Scene, settings: TrainSettings, progress: Progress
) -> Iterator[list[Callback]]:
    """The log, the previews, the live view and the progress bar."""
    camera = (scene.split("val") or scene.split("train"))[0].camera
    with ExitStack() as stack:
        log = stack.enter_context(closing(MetricsLog(folder.metrics, progress.step)))
        watchers = [
            callbacks.every(_LOG_SECONDS, callbacks.log_to(log), progress),
            callbacks.every(settings.save_every, callbacks.preview_in(folder, camera), progress),
        ]
        bar = stack.enter_context(Bar("Training", progress.fraction))
        yield [*watchers, callbacks.show_on(bar)]


def _run(
    trainer: Trainer,
    folder: RunFolder,
    definition: RunDefinition,
    settings: TrainSettings,
    watchers: list[Callback],
) -> None:
    def save(*_: object) -> None:
        save_run(folder, definition, trainer)

    with deferred_signals() as stop:
        trainer.run([callbacks.every(settings.save_every, save, trainer.progress), *watchers], stop)
        if trainer.progress.fraction < 1:
            save()
            raise Interrupted(
                f"Stopped at step {trainer.progress.step}, and saved in {folder.path}. "
                "The same command resumes.",
                stop.signal_number,
            )
