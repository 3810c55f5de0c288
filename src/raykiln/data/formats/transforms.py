"""Data sets of transforms files: Blender's three, or instant-ngp's and nerfstudio's one."""

import dataclasses
from pathlib import Path
from typing import Any, get_args

import numpy as np

from raykiln.data.formats.finder import Finder
from raykiln.data.formats.listing import Listing, View
from raykiln.data.formats.ply import read_ply_points
from raykiln.data.formats.transforms_file import Entry, Fields, read_document, read_entries
from raykiln.data.scene import Split
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Vector, as_vector


def find_blender(finder: Finder) -> Path | None:
    return next(iter(_blender_files(finder).values()), None)


def read_blender(source: Path, finder: Finder) -> Listing:
    views = [
        _view(entry, finder, split)
        for split, path in _blender_files(finder).items()
        for entry in read_entries(read_document(path), path)
    ]
    return Listing(source, views, posed_as="upright", rendered=True)


def find_transforms(finder: Finder) -> Path | None:
    return finder.entry("transforms.json")


def read_transforms(source: Path, finder: Finder) -> Listing:
    document = read_document(source)
    views = [_view(entry, finder, None) for entry in read_entries(document, source)]
    views = _with_named_splits(views, document, source, finder)
    up = _up(document.get("up"), source)
    cloud = document.get("ply_file_path")
    if not cloud:
        return Listing(source, views, up=up)
    if path := finder.file(str(cloud)):
        return Listing(source, views, up=up, points=read_ply_points(path))
    missing = f"The point cloud {cloud} is missing, so the bounds come from the cameras alone."
    return Listing(source, views, up=up, assumptions=(missing,))


def _blender_files(finder: Finder) -> dict[Split, Path]:
    paths = {split: finder.entry(f"transforms_{split}.json") for split in get_args(Split)}
    return {split: path for split, path in paths.items() if path}


def _view(entry: Entry, finder: Finder, split: Split | None) -> View:
    listed = entry.fields.get("file_path")
    if not isinstance(listed, str):
        raise RaykilnError(f'{entry.source}: "file_path" must name the image.')
    if not entry.intrinsics.has_focal_length:
        raise RaykilnError(f'{entry.source}: there is no "fl_x" or "camera_angle_x".')
    images = finder.versions(listed)
    view = View(listed, entry.world_from_camera, entry.intrinsics, images, split)
    if not images:
        return view
    if mask := entry.fields.get("mask_path"):
        masks = finder.versions(str(mask), "masks")
        if not masks:
            raise RaykilnError(f"{entry.source}: the mask {mask} is missing.")
        return dataclasses.replace(view, mask=masks[min(masks)])
    image = images[min(images)]
    dynamic = finder.child(image.parent, f"dynamic_mask_{image.stem}.png")
    return dataclasses.replace(view, mask=dynamic, mask_marks_ignored=dynamic is not None)


def _with_named_splits(
    views: list[View], document: Fields, source: Path, finder: Finder
) -> list[View]:
    """Apply nerfstudio's lists. With one for training, frames in no list are left out."""
    members: dict[Split, set[Path]] = {}
    for split in get_args(Split):
        names = document.get(f"{split}_filenames")
        if names is None:
            continue
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise RaykilnError(f'{source}: "{split}_filenames" must be a list of file names.')
        members[split] = {path for name in names for path in finder.versions(name).values()}
    if not members:
        return views
    if "train" not in members:
        every = {path for view in views for path in view.images.values()}
        members["train"] = every.difference(*members.values())
    return [view for view in views if not view.images] + [
        dataclasses.replace(view, split=split)
        for split, paths in members.items()
        for view in views
        if not paths.isdisjoint(view.images.values())
    ]


def _up(value: Any, source: Path) -> Vector | None:
    if value is None:
        return None
    try:
        up = np.array(as_vector(value))
    except (TypeError, ValueError, OverflowError):
        up = np.zeros(3)
    if not 0 < np.linalg.norm(up) < np.inf:
        raise RaykilnError(f'{source}: "up" must be a direction, such as [0, 0, 1].')
    return as_vector(up / np.linalg.norm(up))
