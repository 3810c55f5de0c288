"""Reads a data set of any format into a Scene."""

import dataclasses
from pathlib import Path

import numpy as np

from raykiln.data.backdrop import Backdrop, find_backdrop
from raykiln.data.depths import measure_depths
from raykiln.data.extent import find_extent
from raykiln.data.facing import find_facing
from raykiln.data.formats.finder import Finder
from raykiln.data.formats.listing import Listing, View, from_opengl
from raykiln.data.frames import make_frames, with_alpha_as_mask
from raykiln.data.locate import FORMATS, Location, formats_in, locate
from raykiln.data.masking import check_what_is_kept, masks_hide_backdrop, with_found_masks
from raykiln.data.missing import find_photo_folder, no_images_error, unusable_files
from raykiln.data.scene import Frame, Scene
from raykiln.data.sizes import best_version
from raykiln.data.splits import split_views
from raykiln.data.up import find_up
from raykiln.errors import RaykilnError
from raykiln.runtime.progress import note, warn
from raykiln.settings.data import DataSettings

__all__ = ["describe_skipped", "formats_in", "read_scene", "read_scene_quietly"]

_HAND_WRITTEN_FORMATS = ("blender", "transforms")
"""People's own scripts write these, with their own idea of the camera's axes."""


def read_scene(path: Path, settings: DataSettings) -> Scene:
    """`path` is a data set's folder, or its file of poses. Says what it skips and assumes."""
    scene = read_scene_quietly(path, settings)
    if scene.skipped:
        warn(describe_skipped(scene))
    for assumption in scene.assumptions:
        note(assumption)
    return scene


def read_scene_quietly(path: Path, settings: DataSettings) -> Scene:
    location = locate(path, settings.format)
    listing = _read_listing(location)
    notes = [*location.notes, *listing.assumptions]
    version = best_version(listing.views)
    skipped = [view for view in listing.views if version not in view.images]
    views = [view for view in listing.views if version in view.images]
    views, split_notes = split_views(views, settings.holdout)
    frames, backdrop, frame_notes = _read_frames(views, version, listing, location, settings)
    notes += split_notes + frame_notes

    cameras = [frame.camera for frame in frames]
    depths = measure_depths(cameras, listing.points, [view.depths for view in views])
    extent = find_extent(cameras, depths, backdrop.isolated)
    if extent.guessed and listing.box is None:
        points = "the data has no points" if listing.points is None else "see too few points"
        notes.append(
            f"The cameras do not circle one subject and {points}, "
            "so the bounds are a guess. A COLMAP model gives better ones."
        )
    return Scene(
        root=location.finder.root,
        format=location.format,
        frames=tuple(frames),
        bounds=listing.box or extent.bounds,
        up=listing.up or find_up(cameras),
        near=extent.near,
        background=backdrop.colour,
        points=listing.points,
        sightings=_sightings(views),
        skipped=tuple(view.listed for view in skipped),
        unusable=tuple(unusable_files(skipped, location.finder)),
        assumptions=tuple(notes),
        file=location.named,
    )


def describe_skipped(scene: Scene) -> str:
    count = len(scene.skipped)
    skipped = f"Skipped {count} of {count + len(scene.frames)} frames"
    if scene.unusable:
        missing = count - len(scene.unusable)
        rest = f" and {missing} are missing" if missing else ""
        return f"{skipped}: {len(scene.unusable)} files cannot be used{rest}. {scene.unusable[0]}"
    names = ", ".join(scene.skipped[:3]) + (", ..." if count > 3 else "")
    return f"{skipped}, whose files are missing: {names}"


def _read_listing(location: Location) -> Listing:
    """One in which at least one view has its image."""
    read = FORMATS[location.format].read
    finder = location.finder
    listing = read(location.source, finder)
    if not listing.views:
        raise RaykilnError(f"{listing.source} lists no frames.")
    if any(view.images for view in listing.views):
        return listing
    folder = find_photo_folder(listing.views, finder)
    if folder is None:
        raise no_images_error(listing, finder)
    listing = read(location.source, Finder(finder.root, photo_folder=folder))
    found = f"The images are not where they are listed, so those in {folder} are used."
    return dataclasses.replace(listing, assumptions=(*listing.assumptions, found))


def _read_frames(
    views: list[View], version: int, listing: Listing, location: Location, settings: DataSettings
) -> tuple[list[Frame], Backdrop, list[str]]:
    """A frame for each view, what is behind the subject, and what was assumed."""
    masked, mask_notes = with_found_masks(views, location.finder)
    frames, frame_notes = make_frames(masked, version, settings, listing.posed_as)
    backdrop = find_backdrop(frames, listing, settings.alpha)
    notes = [*frame_notes, backdrop.note]
    is_hand_written = location.format in _HAND_WRITTEN_FORMATS
    final = masked

    # Rendered sets often come with silhouettes. Ignoring the empty space would let fog fill it.
    masks_are_unlisted = masked != views and not any(view.mask for view in views)
    if is_hand_written and backdrop.isolated and masks_are_unlisted and masks_hide_backdrop(frames):
        final = views
        mask_notes = ["The masks are not used: they hide the empty background, which is of use."]

    facing = find_facing([frame.camera for frame in frames], listing.points, backdrop.isolated)
    if facing.backward:
        final = [
            dataclasses.replace(view, world_from_camera=from_opengl(view.world_from_camera))
            for view in final
        ]
    if facing.backward or is_hand_written:
        notes.append(facing.note)

    if final is not masked:
        frames, _ = make_frames(final, version, settings, listing.posed_as)
    if backdrop.alpha_is_mask:
        frames = with_alpha_as_mask(frames)
    notes += mask_notes + check_what_is_kept(frames)
    return frames, backdrop, [text for text in notes if text]


def _sightings(views: list[View]) -> np.ndarray | None:
    pairs = [
        np.column_stack([np.full_like(view.seen_points, index), view.seen_points])
        for index, view in enumerate(views)
        if view.seen_points is not None
    ]
    return np.concatenate(pairs) if pairs else None
