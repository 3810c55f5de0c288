"""Data sets of transforms files: Blender's three, or instant-ngp's and nerfstudio's one."""

import dataclasses
from pathlib import Path
from typing import Any, get_args

import numpy as np

from raykiln.data.formats.finder import Finder, UnusableFinder
from raykiln.data.formats.listing import Listing, View
from raykiln.data.formats.ply import read_ply_points
from raykiln.data.formats.transforms_file import (
    Entry,
    Fields,
    read_document,
    read_entries,
    with_camera_of,
)
from raykiln.data.scene import Split
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Vector, as_vector
from raykiln.images import unusable_reason


def find_blender(finder: Finder) -> Path | None:
    files = _split_files(finder)
    if "train" not in files and find_transforms(finder):
        return None
    return next(iter(files.values()), None)


def read_blender(source: Path, finder: Finder) -> Listing:
    documents = {split: (read_document(path), path) for split, path in _split_files(finder).items()}
    first, first_path = next(iter(documents.values()))
    views = [
        view
        for split, (document, path) in documents.items()
        for view in _views(with_camera_of(first, document), path, finder, split)
    ]
    listing = Listing(source, views, posed_as="upright", rendered=True)
    return _with_up_and_points(listing, first, first_path, finder)


def find_transforms(finder: Finder) -> Path | None:
    return finder.entry("transforms.json")


def read_transforms(source: Path, finder: Finder) -> Listing:
    document = read_document(source)
    views = _with_named_splits(_views(document, source, finder, None), document, source, finder)
    if source == find_transforms(finder):
        views = _with_split_files(views, document, finder)
    return _with_up_and_points(Listing(source, views), document, source, finder)


def _with_up_and_points(
    listing: Listing, document: Fields, source: Path, finder: Finder
) -> Listing:
    listing = dataclasses.replace(listing, up=_up(document.get("up"), source))
    cloud = document.get("ply_file_path")
    if not cloud:
        return listing
    if path := finder.file(str(cloud)):
        return dataclasses.replace(listing, points=read_ply_points(path))
    missing = f"The point cloud {cloud} is missing, so the bounds come from the cameras alone."
    return dataclasses.replace(listing, assumptions=(missing,))


def _split_files(finder: Finder) -> dict[Split, Path]:
    paths = {split: finder.entry(f"transforms_{split}.json") for split in get_args(Split)}
    return {split: path for split, path in paths.items() if path}


def _views(document: Fields, path: Path, finder: Finder, split: Split | None) -> list[View]:
    return [_view(entry, finder, split) for entry in read_entries(document, path)]


def _view(entry: Entry, finder: Finder, split: Split | None) -> View:
    listed = entry.fields.get("file_path")
    if not isinstance(listed, str):
        raise RaykilnError(f'{entry.source}: "file_path" must name the image.')
    if not entry.intrinsics.has_focal_length:
        raise RaykilnError(f'{entry.source}: there is no "fl_x" or "camera_angle_x".')
    images = finder.versions(listed)
    listed_mask = entry.fields.get("mask_path")
    mask = _mask(str(listed_mask), finder, entry.source) if images and listed_mask else None
    return View(listed, entry.world_from_camera, entry.intrinsics, images, split, mask)


def _mask(listed: str, finder: Finder, source: str) -> Path:
    if masks := finder.versions(listed, "masks"):
        return masks[min(masks)]
    for path in UnusableFinder(finder.root).versions(listed, "masks").values():
        raise RaykilnError(f"{source}: the mask cannot be used. {unusable_reason(path)}")
    raise RaykilnError(f"{source}: the mask {listed} is missing.")


def _with_split_files(views: list[View], document: Fields, finder: Finder) -> list[View]:
    """Add the frames that a user has moved, or copied, to transforms_test.json or _val.json."""
    files = _split_files(finder)
    if "train" in files:  # they are Blender's three, and transforms.json stands alone
        return views
    held_out: list[View] = []
    for split, path in files.items():
        other = with_camera_of(document, read_document(path))
        entries = read_entries(other, path)
        # A file whose frames have no images is a path to render, and not a split.
        if any(finder.versions(str(entry.fields.get("file_path", ""))) for entry in entries):
            held_out += [_view(entry, finder, split) for entry in entries]
    held_images = {view.image for view in held_out if view.images}
    rest = [view for view in views if not view.images or view.image not in held_images]
    if not held_out or not any(view.images for view in rest):
        return views
    return [dataclasses.replace(view, split=view.split or "train") for view in rest] + held_out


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
