"""Reads a data set of any format into a Scene."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raykiln.data.backdrop import find_backdrop
from raykiln.data.depths import measure_depths
from raykiln.data.extent import find_extent, find_up
from raykiln.data.formats import colmap, llff, nsvf, transforms
from raykiln.data.formats.finder import Finder, list_images
from raykiln.data.formats.listing import Listing, View
from raykiln.data.frames import make_frames
from raykiln.data.scene import Scene
from raykiln.data.sizes import best_version
from raykiln.data.splits import split_views
from raykiln.errors import RaykilnError
from raykiln.runtime.progress import note, warn
from raykiln.settings.data import DataSettings


class Format(NamedTuple):
    marker: str
    """What a folder of this format holds, for messages."""
    find: Callable[[Finder], Path | None]
    read: Callable[[Path, Finder], Listing]


FORMATS = {
    "blender": Format("transforms_train.json", transforms.find_blender, transforms.read_blender),
    "transforms": Format("transforms.json", transforms.find_transforms, transforms.read_transforms),
    "colmap": Format("sparse/0", colmap.find_colmap, colmap.read_colmap),
    "llff": Format("poses_bounds.npy", llff.find_llff, llff.read_llff),
    "nsvf": Format("pose/ with intrinsics.txt", nsvf.find_nsvf, nsvf.read_nsvf),
}
"""In order of preference, for a folder that holds more than one."""


def read_scene(path: Path, settings: DataSettings) -> Scene:
    """`path` is a data set's folder, or a transforms file. Says what it skips and assumes."""
    scene = read_scene_quietly(path, settings)
    if scene.skipped:
        warn(describe_skipped(scene))
    for assumption in scene.assumptions:
        note(assumption)
    return scene


def read_scene_quietly(path: Path, settings: DataSettings) -> Scene:
    if not path.exists():
        raise RaykilnError(f"{path} does not exist.")
    finder = Finder(path if path.is_dir() else path.parent)
    name, source, format_notes = _choose_format(path, finder, settings.format)
    listing = FORMATS[name].read(source, finder)
    version = best_version(listing.views)
    views = [view for view in listing.views if version in view.images]
    if not listing.views:
        raise RaykilnError(f"{listing.source} lists no frames.")
    if not views:
        raise RaykilnError(
            f"None of the {len(listing.views)} images that {listing.source} lists is there. "
            f"The first, {listing.views[0].listed!r}, was looked for in {finder.root} "
            "and its images folders."
        )
    views, split_notes = split_views(views, settings.holdout)
    frames, frame_notes = make_frames(views, version, settings, listing.posed_as)
    backdrop = find_backdrop(frames, listing.rendered, boxed=listing.box is not None)
    cameras = [frame.camera for frame in frames]
    depths = measure_depths(cameras, listing.points, [view.depths for view in views])
    extent = find_extent(cameras, depths, backdrop.isolated)
    notes = [*format_notes, *listing.assumptions, *split_notes, *frame_notes]
    if extent.guessed and listing.box is None:
        notes.append(
            "The cameras do not circle one subject and the data has no points, "
            "so the bounds are a guess. A COLMAP model gives better ones."
        )
    return Scene(
        root=finder.root,
        format=name,
        frames=tuple(frames),
        bounds=listing.box or extent.bounds,
        up=listing.up or find_up(cameras),
        near=extent.near,
        background=backdrop.colour,
        points=listing.points,
        sightings=_sightings(views),
        skipped=tuple(view.listed for view in listing.views if version not in view.images),
        assumptions=tuple(notes),
        file=None if path.is_dir() else path,
    )


def formats_in(finder: Finder) -> dict[str, Path]:
    """The formats that a folder holds, each with the file or folder that shows it."""
    return {name: source for name, format in FORMATS.items() if (source := format.find(finder))}


def describe_skipped(scene: Scene) -> str:
    names = ", ".join(scene.skipped[:3]) + (", ..." if len(scene.skipped) > 3 else "")
    listed = len(scene.skipped) + len(scene.frames)
    return f"Skipped {len(scene.skipped)} of {listed} frames, whose files are missing: {names}"


def _sightings(views: list[View]) -> np.ndarray | None:
    pairs = [
        np.column_stack([np.full_like(view.seen_points, index), view.seen_points])
        for index, view in enumerate(views)
        if view.seen_points is not None
    ]
    return np.concatenate(pairs) if pairs else None


def _choose_format(path: Path, finder: Finder, wanted: str) -> tuple[str, Path, list[str]]:
    found = formats_in(finder)
    if not path.is_dir():
        if path.suffix.lower() != ".json":
            raise RaykilnError(
                f"{path} is not a data set's folder or a transforms file. "
                "For a video, `raykiln poses` makes a data set."
            )
        found = {"blender" if path == found.get("blender") else "transforms": path}
    if wanted in found:
        return wanted, found[wanted], []
    if wanted != "auto":
        holds = f" It holds: {', '.join(found)}." if found else ""
        raise RaykilnError(f"{path} has no {FORMATS[wanted].marker}, for --format {wanted}.{holds}")
    if not found:
        markers = ", ".join(format.marker for format in FORMATS.values())
        photos = list_images(path) or finder.numbered_folders()
        advice = " `raykiln poses` finds the poses of bare photos." if photos else ""
        raise RaykilnError(f"{path} is not a data set: it has none of {markers}.{advice}")
    name, *others = found
    notes = [f"Read as {name}. The folder also holds {' and '.join(others)}: see --format."]
    return name, found[name], notes if others else []
