"""LLFF data sets: poses_bounds.npy, whose rows follow the images in order of name."""

from pathlib import Path

import numpy as np

from raykiln.data.formats.finder import Finder, list_images
from raykiln.data.formats.listing import Intrinsics, Listing, View
from raykiln.data.masks import without_masks
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.geometry.rigid import rigid_pose
from raykiln.images import unusable_reason

_MATRIX_NUMBERS = 15
"""A row is a 3×5 matrix, then the near and the far depth."""
_MOST_BARE_CAMERAS = 10_000


def find_llff(finder: Finder) -> Path | None:
    return finder.entry("poses_bounds.npy")


def read_llff(source: Path, finder: Finder) -> Listing:
    rows = _read_rows(source)
    folders = finder.numbered_folders()
    listed = {factor: without_masks(list_images(folders[factor])) for factor in sorted(folders)}
    complete = {factor: paths for factor, paths in listed.items() if len(paths) == len(rows)}
    if not complete:
        counts = [f"{folders[factor].name} has {len(paths)}" for factor, paths in listed.items()]
        found = ", ".join(counts) or "there is no images folder"
        files = (path for folder in folders.values() for path in finder.entries(folder))
        cause = next(filter(None, map(unusable_reason, files)), None)
        raise RaykilnError(
            f"{source} has {len(rows)} poses, but {found}. "
            + (cause or "The file names no images, so there must be exactly one for each pose.")
        )
    views = []
    for index, row in enumerate(rows):
        images = {factor: paths[index] for factor, paths in complete.items()}
        name = images[min(images)].name
        views.append(_view(row, f"{source}, row {index} ({name})", name, images))
    return Listing(source, views, posed_as="stored")


def read_llff_cameras(source: Path) -> tuple[list[Camera], float]:
    """The file's cameras, with no need of the images, and the least of its depths."""
    rows = _read_rows(source)
    if not 0 < len(rows) <= _MOST_BARE_CAMERAS:
        raise RaykilnError(f"{source} must have 1 to {_MOST_BARE_CAMERAS} poses, not {len(rows)}.")
    views = (_view(row, f"{source}, row {index}", "", {}) for index, row in enumerate(rows))
    cameras = [view.intrinsics.camera(view.world_from_camera, (1, 1)) for view in views]
    return cameras, float(rows[:, _MATRIX_NUMBERS:].min())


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


def _view(row: np.ndarray, source: str, name: str, images: dict[int, Path]) -> View:
    matrix, (near, far) = np.split(row, [_MATRIX_NUMBERS])
    if not np.isfinite(matrix).all():
        raise RaykilnError(f"{source}: the pose holds a value that is not finite.")
    down, right, backward, position, (height, width, focal) = matrix.reshape(3, 5).T
    pose = rigid_pose(np.column_stack([right, down, -backward, position]), source)
    intrinsics = Intrinsics(source, (round(width), round(height)), float(focal))
    depths = (float(near), float(far)) if 0 < near <= far else None
    return View(name, pose, intrinsics, images, depths=depths)
