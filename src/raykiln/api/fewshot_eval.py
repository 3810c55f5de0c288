"""Scoring a few-shot classifier on held-out classes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from raykiln.api.verbs import verb
from raykiln.errors import RaykilnError
from raykiln.fewshot.classes import (
    UNSPLIT,
    Classes,
    find_classes,
    listed,
    pick,
    require_enough,
)
from raykiln.fewshot.config import read_config
from raykiln.fewshot.pictures import ClassImages
from raykiln.fewshot.run import Run
from raykiln.fewshot.scoring import score
from raykiln.fewshot.tasks import TaskShape
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import choose_device
from raykiln.runtime.progress import Bar
from raykiln.settings.fewshot import (
    FewshotEvalSettings,
)


@dataclass(frozen=True)
class FewshotScore:
    accuracy: float
    """From 0 to 1."""
    ci95: float
    """Half the width of its 95% interval."""
    tasks: int
    split: str
    classes: int
    ways: int
    shots: int
    queries: int
    learner: str
    transductive: bool
    """Whether the learner saw a task's queries together."""
    device: str


@verb(FewshotEvalSettings)
def fewshot_eval(
    run: str | Path,
    data: str | Path | None = None,
    *,
    cnfg: str | Path | None = None,
    **options: Any,
) -> FewshotScore:
    """Score a run on seeded tasks from its own data set, or from `data`.

    `options` are those of `raykiln fewshot eval`. They and `data` override the config `cnfg`.
    """
    if cnfg:
        config = read_config(Path(cnfg))
        names = config.options.keys() & {"ways", "shots", "queries", "device"}
        given = {name: config.options[name] for name in names}
        options = {**given, "inner_steps": config.recipe.inner_adapt_steps_test, **options}
        data = data or config.root
    settings = FewshotEvalSettings(**options)
    saved = Run.read(RunFolder(Path(run)))
    if settings.inner_steps:
        saved.recipe = replace(saved.recipe, inner_adapt_steps_test=settings.inner_steps)
    shape = TaskShape(
        *(getattr(settings, n) or getattr(saved.settings, n) for n in TaskShape._fields)
    )
    learner = saved.learner("best", choose_device(settings.device))
    learner.require_task(shape.ways, [shape.shots] * shape.ways, shape.ways * shape.queries)
    if not data and not Path(saved.data).exists():
        raise RaykilnError(f"The run's data set is no longer at {saved.data}. Give --data.")
    root = Path(data or saved.data)
    classes = _held_out(root, settings.split, saved)
    require_enough(classes, f"the {settings.split} split of {root}", *shape)
    images = ClassImages.load(classes, saved.image_format)
    with Bar("Scoring") as bar:
        result = score(learner, images, shape, settings.tasks, settings.seed, bar.update)
    return FewshotScore(
        **result._asdict(),
        **shape._asdict(),
        tasks=settings.tasks,
        split=settings.split,
        classes=len(classes),
        learner=saved.settings.learner,
        transductive=saved.transductive,
        device=str(learner.device),
    )


def _held_out(root: Path, split: str, run: Run) -> Classes:
    """A split's classes. With no splits in the data, all that the run never saw are for testing."""
    splits = find_classes(root)
    seen = {*run.classes["train"], *(run.classes["val"] if split == "test" else ())}
    if split == "val" and "val" not in splits:
        return pick(splits.get(UNSPLIT) or splits.get("train", {}), run.classes["val"])
    if UNSPLIT in splits:
        return pick(splits[UNSPLIT], splits[UNSPLIT].keys() - seen)
    if leaked := [name for name in splits.get(split, {}) if name in seen]:
        raise RaykilnError(
            f"This run was trained or selected on {len(leaked)} of the {split} classes of {root}: "
            f"{listed(leaked)}."
        )
    return splits.get(split, {})
