"""Training a run, or resuming it."""

import dataclasses
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from raykiln.api.poses import ensure_posed
from raykiln.data.read import read_scene
from raykiln.errors import RaykilnError
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import MetricsLog
from raykiln.runtime.devices import choose_compute
from raykiln.runtime.faults import device_faults_explained
from raykiln.runtime.progress import Bar
from raykiln.runtime.signals import deferred_signals
from raykiln.settings.train import TrainSettings
from raykiln.settings.values import flag, parse_size
from raykiln.training import callbacks
from raykiln.training.loop import Callback, Progress, Trainer
from raykiln.training.saved import RunDefinition, find_saved, save_run
from raykiln.training.shards import open_store
from raykiln.training.start import Job, begin, fixed_settings, resume
from raykiln.training.team import joined_team, local_rank
from raykiln.viewer.live import LiveView
from raykiln.volume.field import Field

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
    rank: int
    ranks: int
    """Under torchrun: this process's number, and how many trained together."""


def train(
    data: str | Path, out: str | Path, *, field: Field | None = None, **options: Any
) -> TrainReport:
    """Train on the data set `data` into the folder `out`, resuming the run if one is there.

    `options` are those of `raykiln train`. `field` trains a field of your own.
    """
    started = time.perf_counter()
    settings, folder, source = TrainSettings(**options), RunFolder(Path(out)), Path(data)
    if not source.exists():
        raise RaykilnError(f"{data} does not exist.")
    compute = choose_compute(settings.device, settings.backend, local_rank())
    with ExitStack() as stack:
        how = "call train() again" if field else f"run: {_command(source, folder, settings)}"
        stack.enter_context(device_faults_explained(f"To resume from the last checkpoint, {how}"))
        team = stack.enter_context(joined_team(compute))
        if team.leads:
            stack.enter_context(folder.writing())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        saved = find_saved(folder, team)
        if saved:
            folder.require_same_settings(saved.definition.settings, fixed_settings(settings))
        # Poses found here would be on the leader's disk alone.
        posed = ensure_posed(source, folder.path) if team.size == 1 else source
        scene = read_scene(posed, settings)
        if not scene.split("train"):
            raise RaykilnError(f"{data} has no training views.")
        store = open_store(scene.split("train"), parse_size(settings.memory, "memory"), team)
        stack.enter_context(closing(store))
        job = Job(settings, folder, scene, store, compute, field, team)
        trainer, definition = resume(job, saved) if saved else begin(job)
        del saved
        startup = time.perf_counter() - started
        if trainer.progress.fraction < 1:
            trainer.warm_up()
            watchers = stack.enter_context(_watchers(job, trainer.progress)) if team.leads else []
            startup = time.perf_counter() - started
            _run(job, trainer, definition, watchers)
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
        rank=team.rank,
        ranks=team.size,
    )


def _command(data: Path, folder: RunFolder, settings: TrainSettings) -> str:
    words = ["raykiln", "train", str(data), "--out", str(folder.path)]
    for option in dataclasses.fields(settings):
        value = getattr(settings, option.name)
        if value != option.default:
            words += [flag(option.name)] if value is True else [flag(option.name), str(value)]
    return shlex.join(words)


@contextmanager
def _watchers(job: Job, progress: Progress) -> Iterator[list[Callback]]:
    """The log, the previews, the live view and the progress bar."""
    folder, settings = job.folder, job.settings
    camera = (job.scene.split("val") or job.scene.split("train"))[0].camera
    with ExitStack() as stack:
        log = stack.enter_context(closing(MetricsLog(folder.metrics, progress.step)))
        watchers = [
            callbacks.every(_LOG_SECONDS, callbacks.log_to(log), progress),
            callbacks.every(settings.save_every, callbacks.preview_in(folder, camera), progress),
        ]
        if settings.view:
            watchers.append(stack.enter_context(LiveView(folder.path)))
        bar = stack.enter_context(Bar("Training", progress.fraction))
        yield [*watchers, callbacks.show_on(bar)]


def _run(job: Job, trainer: Trainer, definition: RunDefinition, watchers: list[Callback]) -> None:
    def save(*_: object) -> None:
        save_run(job.folder, definition, trainer)

    with deferred_signals() as stop:
        saver = callbacks.every(job.settings.save_every, save, trainer.progress)
        trainer.run([saver, *watchers], stop)
        if trainer.progress.fraction < 1:
            save()
            raise job.folder.interrupted(trainer.progress.step, stop.signal_number)
