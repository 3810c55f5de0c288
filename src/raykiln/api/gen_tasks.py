"""Few-shot tasks for a training loop of your own."""

from collections.abc import Iterable
from pathlib import Path

from raykiln.api.verbs import verb
from raykiln.errors import RaykilnError
from raykiln.fewshot.classes import (
    listed,
    require_enough,
    split_classes,
)
from raykiln.fewshot.config import DATASETS, images_of
from raykiln.fewshot.pictures import ClassImages, choose_image_format
from raykiln.fewshot.tasks import Tasks, TaskShape, Transform
from raykiln.settings.fewshot import (
    FewshotEvalSettings,
)
from raykiln.settings.values import require_one_of


@verb()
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
    shape = TaskShape(n_ways, k_shots, q_shots)
    splits = split_classes(Path(root))
    chosen = splits["val" if mode == "validation" else mode]
    where = f"the {mode} split of {root}"
    if classes is not None:
        everything = sorted(pair for split in splits.values() for pair in split.items())
        places = sorted(set(map(int, classes)))
        if absent := [str(place) for place in places if not 0 <= place < len(everything)]:
            raise RaykilnError(f"{root} has {len(everything)} classes, so no {listed(absent)}.")
        chosen = dict(everything[place] for place in places)
        where = f"this choice from {root}"
    require_enough(chosen, where, *shape)
    image_format = choose_image_format(
        chosen, "auto" if dataname == "auto" else images_of(dataname), None
    )
    count = None if num_tasks < 0 else num_tasks
    images = ClassImages.load(chosen, image_format)
    return Tasks(images, shape, seed, count, image_transforms, target_transforms)
