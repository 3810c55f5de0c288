"""Which images make a class, and which classes make a split."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations, takewhile
from pathlib import Path

from raykiln.errors import RaykilnError
from raykiln.fewshot.sources import Parts, Source, find_images
from raykiln.runtime.progress import warn

Classes = dict[str, list[Source]]
"""Each class's images. Both are in order of name."""

UNSPLIT = ""
SPLIT_OF_FOLDER = {
    **dict.fromkeys(("train", "training", "images_background"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "images_evaluation"), "test"),
}
_CARVED_FRACTIONS = {"test": 0.2, "val": 0.1}
_FEWEST_CARVED = 5


def listed(names: Collection[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more


def _class_folder(parts: Parts) -> Parts:
    """An image's folder or, for Primitives' concept/shot/image.png, the one above."""
    is_shot = len(parts) > 2 and Path(parts[-1]).stem == "image" and parts[-2][-1].isdigit()
    return parts[:-2] if is_shot and parts[-3].lower() not in SPLIT_OF_FOLDER else parts[:-1]


def find_classes(root: Path) -> dict[str, Classes]:
    """The classes of each split that the folders name, or all of them under UNSPLIT."""
    found: dict[tuple[str, Parts], list[Source]] = defaultdict(list)
    for parts, source in sorted(find_images(root), key=lambda image: image[0]):
        # The class's own name is never a split's: there are pictures of trains.
        if folders := _class_folder(parts):
            splits = [SPLIT_OF_FOLDER.get(name.lower(), UNSPLIT) for name in folders[:-1]]
            groups = [name for name, split in zip(folders, splits, strict=False) if not split]
            split = next(filter(None, reversed(splits)), UNSPLIT)
            found[split, (*groups, folders[-1])].append(source)
    if not found:
        raise RaykilnError(f"{root} has no classes. Give each class a folder of its own images.")
    if any(split for split, _ in found) and (strays := [key for key in found if not key[0]]):
        names = ["/".join(path) for _, path in strays]
        warn(f"Ignoring {len(names)} folders of images that are in no split: {listed(names)}.")
        found = {key: sources for key, sources in found.items() if key[0]}
    # A folder that wraps them all is no part of a name, so that zipping changes nothing.
    levels = zip(*(path[:-1] for _, path in found), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    classes: dict[str, Classes] = defaultdict(dict)
    for (split, path), sources in sorted(found.items()):
        classes[split]["/".join(path[shared:])] = sources
    for first, second in combinations(classes, 2):
        if both := [name for name in classes[first] if name in classes[second]]:
            raise RaykilnError(
                f"In {root}, {first} and {second} share {len(both)} of their classes: "
                f"{listed(both)}. Few-shot splits must not share a class."
            )
    return dict(classes)


def split_classes(root: Path) -> dict[str, Classes]:
    """Train, val and test. Those that the data lacks are carved out by the classes' names alone."""
    splits = find_classes(root)
    wanted = ["test", "val"] if UNSPLIT in splits else [] if "val" in splits else ["val"]
    train = splits.pop(UNSPLIT, None) or splits.get("train", {})
    shuffled = sorted(train, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    fewest = min(_FEWEST_CARVED, len(train) // (len(wanted) + 1))
    for split in wanted:
        count = max(fewest, round(_CARVED_FRACTIONS[split] * len(train)))
        splits[split] = pick(train, shuffled[:count])
        shuffled = shuffled[count:]
    return {"val": {}, "test": {}, **splits, "train": pick(train, shuffled)}


def pick(classes: Classes, names: Iterable[str]) -> Classes:
    wanted = set(names)
    return {name: sources for name, sources in classes.items() if name in wanted}


def require_enough(classes: Classes, where: str, ways: int, shots: int, queries: int) -> None:
    if len(classes) < ways:
        names = f" ({listed(classes)})" if classes else ""
        raise RaykilnError(
            f"A {ways}-way task needs {ways} classes, but {where} has {len(classes)}{names}."
        )
    needed = shots + queries
    if small := [f"{name} has {len(of)}" for name, of in classes.items() if len(of) < needed]:
        raise RaykilnError(
            f"--shots {shots} and --queries {queries} need {needed} images of each class, but in "
            f"{where}, {len(small)} of {len(classes)} classes have fewer: {listed(small)}."
        )
