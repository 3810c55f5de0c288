"""Gives a data set's views their masks, and says where the masks are not what they should be."""

import dataclasses

import numpy as np

from raykiln.data.backdrop import border_of, sample_frames
from raykiln.data.formats.finder import Finder
from raykiln.data.formats.listing import View
from raykiln.data.masks import MaskFinder
from raykiln.data.scene import Frame
from raykiln.errors import RaykilnError

_FEWEST_PIXELS = 64
"""One tile's worth. A photo of which less is left teaches nothing."""
_LITTLE_FRACTION = 0.05


def with_found_masks(views: list[View], finder: Finder) -> tuple[list[View], list[str]]:
    """Gives each view that lists no mask the one named after its photo. Also returns notes."""
    masks = MaskFinder(finder)
    spoken_for = {path for view in views for path in (view.image, view.mask)}
    masked = []
    for view in views:
        found = None if view.mask else masks.find(view.image)
        if found and found.path not in spoken_for:
            view = dataclasses.replace(
                view, mask=found.path, mask_marks_ignored=found.marks_ignored
            )
        masked.append(view)
    return masked, _notes(masked, masks, finder)


def _notes(views: list[View], masks: MaskFinder, finder: Finder) -> list[str]:
    bare = [view.image for view in views if view.mask is None]
    if len(bare) < len(views):
        some = f"{len(bare)} of {len(views)} images have no mask, and are used whole"
        return [f"{some}. The first is {bare[0].name}."] if bare else []
    unused = [
        f"No file in {folder} is used as a mask. The first is {files[0].name}, and the mask of "
        f"{bare[0].name} should be an image called {bare[0].name}.png or {bare[0].stem}.png."
        for folder in masks.folders
        if (files := finder.entries(folder))
    ]
    passed_over = masks.describe_passed_over()
    return [*unused, passed_over] if passed_over else unused


def masks_hide_backdrop(frames: list[Frame]) -> bool:
    """Whether the masks are outlines of the subject, and ignore most of the images' borders."""
    borders = [border_of(frame.kept_pixels()) for frame in sample_frames(frames)]
    return bool(np.concatenate(borders).mean() < 0.5)


def check_what_is_kept(frames: list[Frame]) -> list[str]:
    """Refuses masks that leave nothing to train on. Returns a note if they leave very little."""
    training = [frame for frame in frames if frame.split == "train"]
    sample = sample_frames(training)
    if not training or not all(frame.mask or frame.alpha_is_mask for frame in sample):
        return []
    fraction = float(np.mean([frame.kept_pixels().mean() for frame in sample]))
    if fraction >= _LITTLE_FRACTION:
        return []
    first = sample[0]
    ignored = "white" if first.mask_marks_ignored else "black"
    advice = (
        f"What is {ignored} in a mask such as {first.mask} is ignored."
        if first.mask
        else f"What is transparent in an image such as {first.image} is ignored."
    )
    if not any(frame.kept_pixels().sum() >= _FEWEST_PIXELS for frame in training):
        raise RaykilnError(f"The masks leave nothing to train on. {advice}")
    return [f"The masks keep only about {fraction:.1%} of the pixels. {advice} Are they inverted?"]
