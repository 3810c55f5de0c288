"""Labelling new images from a few examples of each class."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from raykiln.api.verbs import verb
from raykiln.errors import RaykilnError
from raykiln.fewshot.classes import (
    find_classes,
    listed,
)
from raykiln.fewshot.pictures import ClassImages, load_images
from raykiln.fewshot.run import Run
from raykiln.fewshot.scoring import classify
from raykiln.fewshot.sources import Source, find_images
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import choose_device


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str
    probability: float


@dataclass(frozen=True)
class FewshotPredictions:
    predictions: list[Prediction]
    transductive: bool


@verb()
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
    examples = ClassImages.load(classes, saved.image_format)
    queries = load_images(sources, saved.image_format)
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
