"""Training to the end of the budget, with validation, logging and saving on the way."""

import statistics
from contextlib import closing

from raykiln.fewshot.pictures import ClassImages
from raykiln.fewshot.run import Run
from raykiln.fewshot.scoring import Score, score
from raykiln.fewshot.tasks import TaskShape
from raykiln.fewshot.trainer import Trainer
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import MetricsLog
from raykiln.runtime.progress import Bar
from raykiln.runtime.signals import deferred_signals

_VALIDATIONS = 10
_TRAINED_PER_VALIDATED = 10
_LOG_STEPS = 20
_SAVE_SECONDS = 20.0


def train_to_the_end(
    trainer: Trainer, val: ClassImages, shape: TaskShape, folder: RunFolder
) -> None:
    run = trainer.run
    progress = trainer.run.progress
    saved_at = progress.seconds
    losses = []
    with (
        closing(MetricsLog(folder.metrics, progress.step)) as log,
        Bar("Training", run.fraction) as bar,
        deferred_signals() as stop,
    ):
        while run.fraction < 1 and not stop.signal_number:
            before = run.fraction
            losses.append(trainer.step())
            values = {"seconds": round(progress.seconds, 3), "loss": statistics.fmean(losses)}
            if validating := _validation_is_due(run, before):
                values["val_accuracy"] = _validate(trainer, val, shape, bar).accuracy
            if validating or len(losses) == _LOG_STEPS:
                log.write(progress.step, values)
                losses.clear()
            if progress.seconds - saved_at >= _SAVE_SECONDS:
                saved_at = progress.seconds
                _save(trainer, folder)
            best = f", {progress.best.accuracy:.1%} on validation" if progress.best else ""
            bar.update(run.fraction, f"step {progress.step}{best}")
        if run.fraction >= 1 and progress.validated_step < progress.step:  # the budget was cut
            _validate(trainer, val, shape, bar)
        _save(trainer, folder)
    if run.fraction < 1:
        raise folder.interrupted(progress.step, stop.signal_number)


def _save(trainer: Trainer, folder: RunFolder) -> None:
    trainer.record_state()
    trainer.run.save(folder)


def _validation_is_due(run: Run, fraction_before: float) -> bool:
    """At each tenth of the budget and at its end, unless that would rival the training's time."""
    at_a_tenth = int(run.fraction * _VALIDATIONS) > int(fraction_before * _VALIDATIONS)
    trained = (run.progress.step - run.progress.validated_step) * run.settings.tasks_in_a_step
    enough = trained >= _TRAINED_PER_VALIDATED * run.settings.val_tasks
    return run.fraction >= 1 or (at_a_tenth and enough)


def _validate(trainer: Trainer, val: ClassImages, shape: TaskShape, bar: Bar) -> Score:
    """Score the latest weights, and keep them if none were better."""
    run = trainer.run
    progress = trainer.run.progress

    def show(done: float) -> None:
        bar.update(run.fraction, f"step {progress.step}, validating: {done:.0%}")

    result = score(trainer.learner, val, shape, run.settings.val_tasks, 0, show)
    progress.validated_step = progress.step
    if progress.best is None or result.accuracy >= progress.best.accuracy:
        progress.best = result
        progress.best_step = progress.step
        weights = trainer.learner.state_dict()
        run.tensors["best"] = {name: weight.clone() for name, weight in weights.items()}
    return result
