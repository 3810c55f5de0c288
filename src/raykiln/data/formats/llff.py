"""LLFF data sets: poses_bounds.npy, whose rows follow the images in order of name."""

from pathlib import Path

import numpy as np

from raykiln.data.formats.finder import Finder, list_images
from raykiln.data.formats.listing import Intrinsics, Listing, View
from raykiln.errors import RaykilnError
from raykiln.geometry.rigid import rigid_pose


def find_llff(finder: Finder) -> Path | None:
    return finder.entry("poses_bounds.npy")


def read_llff(source: Path, finder: Finder) -> Listing:
    rows = _read_rows(source)
    folders = finder.numbered_folders()
    listed = {factor: list_images(folders[factor]) for factor in sorted(folders)}
    complete = {factor: paths for factor, paths in listed.items() if len(paths) == len(rows)}
    if not complete:
        counts = [f"{folders[factor].name} has {len(paths)}" for factor, paths in listed.items()]
        found = ", ".join(counts) or "there is no images folder"
        raise RaykilnError(
            f"{source} has {len(rows)} poses, but {found}. "
            "The file names no images, so there must be exactly one for each pose."
        )
    views = []
    for index, row in enumerate(rows):
        images = {factor: paths[index] for factor, paths in complete.items()}
        name = images[min(images)].name
        views.append(_view(row, f"{source}, row {index} ({name})", name, images, finder))
    return Listing(source, views, posed_as="stored")


def _read_rows(path: Path) -> np.ndarray:
    try:
        rows = np.lib.format.open_memmap(path, "r")  # never unpickles, nor trusts a stated size
    except OSError as error:
        raise RaykilnError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, EOFError, OverflowError) as error:
        raise RaykilnError(f"{path} is cut short, or is not a NumPy array of numbers.") from error
    if rows.ndim != 2 or rows.shape[1] != 17 or rows.dtype.kind not in "fi":
        raise RaykilnError(f"{path} must hold N×17 numbers, not {rows.dtype} {rows.shape}.")
    return np.array(rows, np.float64)


def _view(row: np.ndarray, source: str, name: str, images: dict[int, Path], finder: Finder) -> View:
    if not np.isfinite(row[:15]).all():
        raise RaykilnError(f"{source}: the pose holds a value that is not finite.")
    down, right, backward, position, (height, width, focal) = row[:15].reshape(3, 5).T
    pose = rigid_pose(np.column_stack([right, down, -backward, position]), source)
    intrinsics = Intrinsics(source, (round(width), round(height)), float(focal))
    near, far = row[15:].tolist()
    depths = (near, far) if 0 < near <= far else None
    return View(name, pose, intrinsics, images, mask=finder.mask_beside(name), depths=depths)
