"""Names for a listing's views, and which of them are for training."""

import dataclasses
import os
from collections import Counter
from pathlib import Path

import numpy as np

from raykiln.data.formats.listing import View
from raykiln.errors import RaykilnError


def split_views(views: list[View], holdout: int) -> tuple[list[View], list[str]]:
    """Give every view a split. Also returns what was assumed."""
    views, assumptions = _without_repeats(views)
    present = {view.split for view in views}
    if "test" in present:
        return views, assumptions
    if "val" in present:
        tests = [dataclasses.replace(v, split="test") if v.split == "val" else v for v in views]
        return tests, [*assumptions, "There is no test split, so validation views are scored."]
    if len(views) == 1:
        holdout = 0
    if holdout:
        assumptions.append(
            f"The data has no split: one frame in {holdout} is held out. "
            "To train on them all, give --holdout 0."
        )
    views = sorted(views, key=lambda view: view.image.as_posix())
    return [
        dataclasses.replace(view, split="test" if holdout and index % holdout == 0 else "train")
        for index, view in enumerate(views)
    ], assumptions


def name_views(views: list[View]) -> list[str]:
    """The images' paths from the folder that they share, as one word: 0001, or train_r_0."""
    paths = [os.path.abspath(view.image) for view in views]  # noqa: PTH100 (links stay links)
    shared = os.path.commonpath([Path(path).parent for path in paths])
    names = ["_".join(Path(path).relative_to(shared).with_suffix("").parts) for path in paths]
    counts = Counter(name.casefold() for name in names)
    if max(counts.values()) == 1:
        return names
    return [f"{index:05}_{name}" for index, name in enumerate(names)]


def _without_repeats(views: list[View]) -> tuple[list[View], list[str]]:
    """An image counts once in a split, and one that is trained on is in no other."""
    trained = {view.image for view in views if view.split == "train"}
    first: dict[Path, View] = {}
    kept: dict[tuple[Path, str | None], View] = {}
    for view in views:
        image = view.image
        earlier = first.setdefault(image, view)
        if earlier is not view and not np.allclose(
            earlier.world_from_camera, view.world_from_camera, atol=1e-4
        ):
            raise RaykilnError(
                f"{image} is listed with two different poses, as {earlier.listed!r} "
                f"and as {view.listed!r}."
            )
        if view.split == "train" or image not in trained:
            kept.setdefault((image, view.split), view)
    repeats = len(views) - len(kept)
    notes = [f"Frames that repeat a listed image are left out: {repeats}."] if repeats else []
    return list(kept.values()), notes
