"""Training, scoring and using a few-shot classifier."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from raykiln.errors import RaykilnError
from raykiln.fewshot.classes import (
    UNSPLIT,
    Classes,
    find_classes,
    listed,
    pick,
    require_enough,
    split_classes,
)
from raykiln.fewshot.config import DATASETS, Config, images_of, read_config
from raykiln.fewshot.loop import train_to_the_end
from raykiln.fewshot.pictures import ClassImages, choose_look, load_images
from raykiln.fewshot.run import Run
from raykiln.fewshot.scoring import classify, score
from raykiln.fewshot.sources import Source, find_images
from raykiln.fewshot.tasks import Shape, Tasks, Transform
from raykiln.fewshot.trainer import Trainer
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import choose_device
from raykiln.runtime.progress import Bar, note
from raykiln.settings.fewshot import (
    FewshotEvalSettings,
    FewshotSettings,
    LearnerSettings,
    TridentRecipe,
)
from raykiln.settings.values import require_one_of, values_of
from raykiln.training.budget import Budget

_DEFAULT_BUDGET = Budget(seconds=600)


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


@dataclass(frozen=True)
class FewshotTrainReport(FewshotScore):
    """Its score is that of the selected weights, on the validation classes."""

    run: Path
    steps: int
    selected_step: int
    train_seconds: float
    startup_seconds: float


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str
    probability: float


@dataclass(frozen=True)
class FewshotPredictions:
    predictions: list[Prediction]
    transductive: bool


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
    settings, folder = FewshotSettings(**config.options | options), RunFolder(Path(out))
    if (root := data or config.root) is None:
        raise RaykilnError("Give DATA, a folder or zip of classes, or a --cnfg that has a root.")
    device, splits = choose_device(settings.device), split_classes(Path(root))
    # Fewer validation classes than ways make easier tasks, which still rank the checkpoints.
    fewest = settings.ways if settings.attfex == "positional" else 2
    val_ways = max(min(settings.ways, len(splits["val"])), fewest)
    shape = Shape(val_ways, settings.shots, settings.queries)
    require_enough(splits["train"], f"the train split of {root}", settings.ways, *shape[1:])
    require_enough(splits["val"], f"the val split of {root}", *shape)

    with folder.writing():
        run = _begin_or_resume(folder, settings, config.recipe, Path(root), splits)
        startup = time.perf_counter() - started
        if run.fraction < 1 or run.progress.validated_step < run.progress.step:
            train, val = (ClassImages.load(splits[name], run.look) for name in ("train", "val"))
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
    look = choose_look(splits["train"], settings.images, settings.size)
    fixed = LearnerSettings(**values_of(settings, LearnerSettings))
    fixed = replace(fixed, images="drawings" if look.drawings else "photos", size=look.size)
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
    run.data, run.budget = str(root.resolve()), budget or run.budget
    reached = f"step {run.progress.step}, after {run.progress.seconds:.0f} s"
    if run.fraction < 1:
        note(f"Resuming {folder.path} at {reached}.")
    else:
        note(f"{folder.path} is finished at {reached}. A larger --seconds or --steps extends it.")
    return run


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
    settings, saved = FewshotEvalSettings(**options), Run.read(RunFolder(Path(run)))
    if settings.inner_steps:
        saved.recipe = replace(saved.recipe, inner_adapt_steps_test=settings.inner_steps)
    shape = Shape(*(getattr(settings, n) or getattr(saved.settings, n) for n in Shape._fields))
    learner = saved.learner("best", choose_device(settings.device))
    learner.require_task(shape.ways, [shape.shots] * shape.ways, shape.ways * shape.queries)
    if not data and not Path(saved.data).exists():
        raise RaykilnError(f"The run's data set is no longer at {saved.data}. Give --data.")
    root = Path(data or saved.data)
    classes = _held_out(root, settings.split, saved)
    require_enough(classes, f"the {settings.split} split of {root}", *shape)
    images = ClassImages.load(classes, saved.look)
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


def fewshot_predict(
    run: str | Path,
    support: str | Path,
    images: str | Path | Iterable[str | Path],
    *,
    device: str = "auto",
) -> FewshotPredictions:
    """Label `images` (files, folders or zips) with the names of the class folders in `support`."""
    saved = Run.read(RunFolder(Path(run)))
    learner = saved.learner("best", choose_device(device))
    splits = find_classes(Path(support)).values()
    classes = {name: sources for split in splits for name, sources in split.items()}
    if len(classes) < 2:
        raise RaykilnError(f"{support} has only one class, {listed(classes)}. Give at least two.")
    counts = [len(sources) for sources in classes.values()]
    group = learner.queries_in_a_task(sum(counts))
    learner.require_task(len(classes), counts, group)
    paths = [images] if isinstance(images, str | Path) else images
    sources = [source for path in paths for source in _images_at(Path(path))]
    if not sources:
        raise RaykilnError("Give at least one image to label.")
    examples, queries = ClassImages.load(classes, saved.look), load_images(sources, saved.look)
    best = classify(learner, examples, queries, group).max(1)
    rows = zip(sources, best.indices.tolist(), best.values.tolist(), strict=True)
    predictions = [Prediction(str(image), examples.names[label], p) for image, label, p in rows]
    return FewshotPredictions(predictions, saved.transductive)


def _images_at(path: Path) -> list[Source]:
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return [Source(path)]
    if not (sources := [source for _, source in find_images(path)]):
        raise RaykilnError(f"{path} holds no images.")
    return sources


def gen_tasks(
    dataname: str,
    root: str | Path,
    image_transforms: Transform | None = None,
    target_transforms: Transform | None = None,
    download: bool = False,
    *,
    n_ways: int,
    k_shots: int,
    q_shots: int,
    mode: str = "train",
    classes: Iterable[int] | None = None,
    num_tasks: int = -1,
    seed: int = 0,
) -> Tasks:
    """Seeded tasks for a training loop of your own, with the arguments of TRIDENT's loader.

    `classes` replaces `mode`: places in the sorted names of all classes. Nothing is downloaded.
    """
    require_one_of("dataname", dataname, (*DATASETS, "auto"))
    require_one_of("mode", mode, ("train", "validation", "val", "test"))
    FewshotEvalSettings(ways=n_ways, shots=k_shots, queries=q_shots, seed=seed)
    shape, splits = Shape(n_ways, k_shots, q_shots), split_classes(Path(root))
    chosen, where = splits["val" if mode == "validation" else mode], f"the {mode} split of {root}"
    if classes is not None:
        everything = sorted(pair for split in splits.values() for pair in split.items())
        places = sorted(set(map(int, classes)))
        if absent := [str(place) for place in places if not 0 <= place < len(everything)]:
            raise RaykilnError(f"{root} has {len(everything)} classes, so no {listed(absent)}.")
        chosen, where = dict(everything[place] for place in places), f"this choice from {root}"
    require_enough(chosen, where, *shape)
    look = choose_look(chosen, "auto" if dataname == "auto" else images_of(dataname), None)
    count = None if num_tasks < 0 else num_tasks
    images = ClassImages.load(chosen, look)
    return Tasks(images, shape, seed, count, image_transforms, target_transforms)
