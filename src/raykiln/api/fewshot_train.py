"""Training a few-shot classifier, or resuming it."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from raykiln.api.fewshot_eval import FewshotScore
from raykiln.api.verbs import verb
from raykiln.errors import RaykilnError
from raykiln.fewshot.classes import (
    Classes,
    require_enough,
    split_classes,
)
from raykiln.fewshot.config import Config, read_config
from raykiln.fewshot.loop import train_to_the_end
from raykiln.fewshot.pictures import ClassImages, choose_image_format
from raykiln.fewshot.run import Run
from raykiln.fewshot.tasks import TaskShape
from raykiln.fewshot.trainer import Trainer
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import choose_device
from raykiln.settings.budget import Budget
from raykiln.settings.fewshot import (
    FewshotSettings,
    LearnerSettings,
    TridentRecipe,
)
from raykiln.settings.values import values_of

_DEFAULT_BUDGET = Budget(seconds=600)


@dataclass(frozen=True)
class FewshotTrainReport(FewshotScore):
    """Its score is that of the selected weights, on the validation classes."""

    run: Path
    steps: int
    selected_step: int
    train_seconds: float
    startup_seconds: float


@verb(FewshotSettings)
def fewshot_train(
    data: str | Path | None, out: str | Path, *, cnfg: str | Path | None = None, **options: Any
) -> FewshotTrainReport:
    """Train on the classes in `data` into the folder `out`, resuming the run if one is there.

    `options` are those of `raykiln fewshot train`. They and `data` override the config `cnfg`.
    """
    started = time.perf_counter()
    config = read_config(Path(cnfg)) if cnfg else Config({}, TridentRecipe(), None)
    if options.get("seconds") is not None:
        config.options.pop("steps", None)
    settings = FewshotSettings(**config.options | options)
    folder = RunFolder(Path(out))
    if (root := data or config.root) is None:
        raise RaykilnError("Give DATA, a folder or zip of classes, or a --cnfg that has a root.")
    device = choose_device(settings.device)
    splits = split_classes(Path(root))
    # Fewer validation classes than ways make easier tasks, which still rank the checkpoints.
    fewest = settings.ways if settings.attfex == "positional" else 2
    val_ways = max(min(settings.ways, len(splits["val"])), fewest)
    shape = TaskShape(val_ways, settings.shots, settings.queries)
    require_enough(splits["train"], f"the train split of {root}", settings.ways, *shape[1:])
    require_enough(splits["val"], f"the val split of {root}", *shape)

    with folder.writing():
        run = _begin_or_resume(folder, settings, config.recipe, Path(root), splits)
        startup = time.perf_counter() - started
        if run.fraction < 1 or run.progress.validated_step < run.progress.step:
            train, val = (
                ClassImages.load(splits[name], run.image_format) for name in ("train", "val")
            )
            trainer = Trainer(run, train, device)
            startup = time.perf_counter() - started
            train_to_the_end(trainer, val, shape, folder)
    assert run.progress.best
    return FewshotTrainReport(
        **run.progress.best._asdict(),
        **shape._asdict(),
        tasks=settings.val_tasks,
        split="val",
        classes=len(splits["val"]),
        learner=settings.learner,
        transductive=run.transductive,
        device=str(device),
        run=folder.path,
        steps=run.progress.step,
        selected_step=run.progress.best_step,
        train_seconds=run.progress.seconds,
        startup_seconds=startup,
    )


def _begin_or_resume(
    folder: RunFolder,
    settings: FewshotSettings,
    recipe: TridentRecipe,
    root: Path,
    splits: dict[str, Classes],
) -> Run:
    image_format = choose_image_format(splits["train"], settings.images, settings.size)
    fixed = LearnerSettings(**values_of(settings, LearnerSettings))
    fixed = replace(
        fixed, images="drawings" if image_format.drawings else "photos", size=image_format.size
    )
    names = {split: list(splits[split]) for split in ("train", "val")}
    budget = (
        Budget(settings.seconds, settings.steps) if settings.seconds or settings.steps else None
    )
    if not folder.checkpoint.exists():
        return Run(fixed, recipe, str(root.resolve()), names, budget or _DEFAULT_BUDGET)

    run = Run.read(folder)
    folder.require_same_settings(asdict(run.settings), asdict(fixed))
    if changed := [
        key for key, value in asdict(recipe).items() if value != getattr(run.recipe, key)
    ]:
        raise RaykilnError(
            f"Cannot resume {folder.checkpoint}: it began with another {', '.join(changed)}. "
            "Give the run's --cnfg, or another --out."
        )
    if names != run.classes:
        raise RaykilnError(
            f"Cannot resume {folder.checkpoint}: the classes of {root} are not those that it was "
            f"trained on, from {run.data}. Give another --out."
        )
    run.data = str(root.resolve())
    run.budget = budget or run.budget
    folder.note_resuming(run.progress.step, run.progress.seconds, run.fraction)
    return run
