"""NSVF data sets, and its edition of Tanks and Temples: rgb/X.png beside pose/X.txt."""

from pathlib import Path

import numpy as np

from raykiln.data.formats.finder import Finder, list_folder
from raykiln.data.formats.listing import Intrinsics, Listing, View
from raykiln.data.scene import Split
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.rigid import rigid_pose
from raykiln.runs.files import read_text

_SPLITS: dict[str, Split] = {"0_": "train", "1_": "val", "2_": "test"}
_BOX_MARGIN = 1.05


def find_nsvf(finder: Finder) -> Path | None:
    has_rest = finder.entry("intrinsics.txt") or finder.entry("rgb")
    return finder.entry("pose") if has_rest else None


def read_nsvf(source: Path, finder: Finder) -> Listing:
    intrinsics = _intrinsics(finder)
    paths = [path for path in list_folder(source) if path.suffix.lower() == ".txt"]
    has_splits = all(path.name[:2] in _SPLITS for path in paths)
    views = [
        View(
            f"rgb/{path.stem}",
            rigid_pose(_numbers(path), str(path)),
            intrinsics,
            finder.versions(f"rgb/{path.stem}", "rgb"),
            _SPLITS[path.name[:2]] if has_splits else None,
        )
        for path in paths
    ]
    return Listing(source, views, posed_as="upright", rendered=True, box=_box(finder))


def _numbers(path: Path) -> list[float]:
    numbers = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        for word in line.partition("#")[0].split():
            try:
                numbers.append(float(word))
            except ValueError:
                raise RaykilnError(
                    f"{path}, line {line_number}: {word!r:.40} is not a number. "
                    "Numbers have a decimal point, and spaces between them."
                ) from None
    return numbers


def _intrinsics(finder: Finder) -> Intrinsics:
    path = finder.entry("intrinsics.txt")
    if path is None:
        raise RaykilnError(f"{finder.root} has a pose folder but no intrinsics.txt.")
    match _numbers(path):
        case [fx, 0, cx, 0, 0, fy, cy, 0, 0, 0, 1, 0, 0, 0, 0, _] | [fx, 0, cx, 0, fy, cy, 0, 0, 1]:
            return Intrinsics(str(path), None, fx, fy, cx, cy)
        case [focal, cx, cy, _, _, _, _, _, _, first, second]:
            # Writers disagree on the order of the size, and some copy it from another scene.
            sizes = [
                (round(width), round(height))
                for width, height in ((first, second), (second, first))
                if abs(cx - width / 2) < 0.1 * width and abs(cy - height / 2) < 0.1 * height
            ]
            return Intrinsics(str(path), sizes[0] if sizes else None, focal, focal, cx, cy)
    raise RaykilnError(
        f"{path} must hold a 3×3 or 4×4 camera matrix with no skew, "
        "or 11 numbers that begin with f, cx and cy."
    )


def _box(finder: Finder) -> Bounds | None:
    path = finder.entry("bbox.txt")
    if path is None:
        return None
    numbers = np.array(_numbers(path))
    low, high, voxel = np.split(numbers, [3, 6])
    if len(numbers) not in (6, 7) or not np.isfinite(numbers).all() or (low >= high).any():
        raise RaykilnError(f"{path} must hold the box's low x, y, z and then its high x, y, z.")
    # The box runs through the centres of the outer voxels.
    radius = np.maximum(_BOX_MARGIN * (high - low), high - low + voxel.sum()) / 2
    return Bounds.around((low + high) / 2, radius)
