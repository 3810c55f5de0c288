"""Running a trainer in a run folder: its checkpoints, its log, its previews and Ctrl-C."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from raykiln.errors import FileInUse, RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.runs.checkpoint import write_checkpoint
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import MetricsLog
from raykiln.runtime.progress import Bar, warn
from raykiln.runtime.signals import deferred_signals
from raykiln.training import callbacks
from raykiln.training.loop import Callback, Trainer
from raykiln.training.record import write_record
from raykiln.training.saved import RunDefinition, SavedRun

_LOG_SECONDS = 1.0


def train_in(
    folder: RunFolder,
    trainer: Trainer,
    definition: RunDefinition,
    save_every: float,
    preview_camera: Camera,
    watchers: Sequence[Callback],
    until: float = 1.0,
) -> None:
    """Train to a fraction of the budget. A signal saves the run, and raises `Interrupted`."""
    progress = trainer.progress

    def save(*_: object) -> None:
        _save(folder, definition, trainer, is_last=trainer.is_finished)

    with ExitStack() as stack:
        each_round = [callbacks.every(save_every, save, progress)]
        if trainer.ranks.is_leader:
            log = stack.enter_context(closing(MetricsLog(folder.metrics, progress.step)))
            each_round += [
                callbacks.every(_LOG_SECONDS, callbacks.log_to(log), progress),
                callbacks.every(save_every, callbacks.preview_in(folder, preview_camera), progress),
                callbacks.show_on(stack.enter_context(Bar("Training", progress.fraction))),
            ]
        stop = stack.enter_context(deferred_signals())
        trainer.run([*each_round, *watchers], stop, until)
        if not trainer.is_finished and stop.signal_number:
            _save(folder, definition, trainer, is_last=True)
            raise folder.interrupted(progress.step, stop.signal_number)


def _save(folder: RunFolder, definition: RunDefinition, trainer: Trainer, is_last: bool) -> None:
    """Every rank calls this, and the leader writes."""
    state = trainer.method.state()
    if not trainer.ranks.is_leader:
        return
    saved = SavedRun(folder.checkpoint, definition, state, trainer.budget, trainer.progress)
    try:
        write_checkpoint(folder.checkpoint, saved.to_checkpoint())
    except FileInUse as error:
        if not is_last:
            warn(f"{error} Training goes on, and will try again at the next checkpoint.")
            return
        spare = folder.checkpoint.with_stem(f"checkpoint-{trainer.progress.step}")
        write_checkpoint(spare, saved.to_checkpoint(), own=False)
        raise RaykilnError(
            f"{error} The training is saved in {spare}: rename that to {folder.checkpoint.name}."
        ) from error
    try:
        write_record(folder, saved)
    except FileInUse as error:
        warn(str(error))
