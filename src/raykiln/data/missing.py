"""Listed images that were not found: where else they may be, and why they cannot be used."""

from collections.abc import Sequence
from pathlib import Path

from raykiln.data.formats.finder import Finder, UnusableFinder, folded, why_not_a_folder
from raykiln.data.formats.listing import Listing, View
from raykiln.data.masks import PHOTO_FOLDERS
from raykiln.errors import RaykilnError
from raykiln.images import unusable_reason

_NOT_PHOTOS = ("mask", "depth", "normal", "segment", "confidence", "thumb")
"""Folders with these words in their names hold other pictures, named as the photos are."""
_MAX_FOLDERS = 200
_PROBES = 32


def find_photo_folder(views: Sequence[View], finder: Finder) -> Path | None:
    """The folder, up to two levels down, that holds most of the listed names."""
    top = finder.subfolders(finder.root)[:_MAX_FOLDERS]
    below = [inner for outer in top for inner in finder.subfolders(outer)]
    names = [view.listed for view in views[:: len(views) // _PROBES + 1]]
    counts = {
        folder: sum(finder.by_tail(folder, name) is not None for name in names)
        for folder in (top + below)[:_MAX_FOLDERS]
        if not any(word in folded(str(folder.relative_to(finder.root))) for word in _NOT_PHOTOS)
    }
    best = [folder for folder, count in counts.items() if 0 < count == max(counts.values())]
    if len(best) > 1 and not best[1].is_relative_to(best[0]):
        raise RaykilnError(
            f"The listed images could be those in {best[0]} or those in {best[1]}. "
            f"Rename the right folder to {finder.root / 'images'}."
        )
    return best[0] if best else None


def unusable_files(views: Sequence[View], finder: Finder) -> list[str]:
    """A sentence for each view whose file is there, but cannot be used."""
    others = UnusableFinder(finder.root)
    home = "rgb" if finder.numbered_folders("rgb") else "images"
    paths = [next(iter(others.versions(view.listed, home).values()), None) for view in views]
    return [reason for path in paths if path and (reason := unusable_reason(path))]


def _unusable_folders(views: Sequence[View], finder: Finder) -> list[str]:
    """A sentence for each archive or broken link that is named as the photos' folder would be."""
    names = {*PHOTO_FOLDERS, *folded(views[0].listed).replace("\\", "/").split("/")[:-1]}
    paths = [
        path for path in finder.entries(finder.root) if folded(path.name).split(".")[0] in names
    ]
    return list(filter(None, map(why_not_a_folder, paths)))


def no_images_error(listing: Listing, finder: Finder) -> RaykilnError:
    lists = f"None of the {len(listing.views)} images that {listing.source} lists"
    if reasons := unusable_files(listing.views, finder) or _unusable_folders(listing.views, finder):
        return RaykilnError(f"{lists} can be used. {reasons[0]}")
    return RaykilnError(
        f"{lists} is there. The first, {listing.views[0].listed!r}, was looked for in "
        f"{finder.root} and the folders in it."
    )
