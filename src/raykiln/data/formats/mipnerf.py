"""Mip-NeRF's multi-scale data: metadata.json lists each photo at several sizes, split by split."""

from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import numpy as np

from raykiln.data.formats.finder import Finder
from raykiln.data.formats.listing import Intrinsics, Listing, View
from raykiln.data.formats.transforms_file import number
from raykiln.data.scene import Split
from raykiln.errors import RaykilnError
from raykiln.geometry.rigid import rigid_pose
from raykiln.runs.files import read_json, read_text

_COLUMNS = ("file_path", "cam2world", "pix2cam", "width", "height")


def find_mipnerf(finder: Finder) -> Path | None:
    """Other tools leave files of this name too, so it takes a look inside."""
    path = finder.entry("metadata.json")
    with suppress(RaykilnError):
        if path and path.is_file() and '"cam2world"' in read_text(path):
            return path
    return None


def read_mipnerf(source: Path, finder: Finder) -> Listing:
    document = read_json(source)
    if not isinstance(document, dict) or document.keys().isdisjoint(get_args(Split)):
        raise RaykilnError(f'{source} must hold a JSON object with "train", "val" or "test".')
    views = [
        _view(row, f'{source}, "{split}" frame {index}', finder, split)
        for split in get_args(Split)
        if split in document
        for index, row in enumerate(_rows(document[split], f'{source}, "{split}"'))
    ]
    return Listing(source, views, posed_as="upright", rendered=True)


def _rows(table: Any, source: str) -> list[dict[str, Any]]:
    """A split has a list for each key."""
    for key in _COLUMNS:
        if not isinstance(table, dict) or not isinstance(table.get(key), list):
            raise RaykilnError(f'{source}: there is no list "{key}".')
        if len(table[key]) != len(table["file_path"]):
            raise RaykilnError(
                f'{source}: "{key}" has {len(table[key])} entries, '
                f'but "file_path" has {len(table["file_path"])}.'
            )
    rows = zip(*(table[key] for key in _COLUMNS), strict=True)
    return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]


def _view(row: dict[str, Any], source: str, finder: Finder, split: Split) -> View:
    listed = row["file_path"]
    if not isinstance(listed, str):
        raise RaykilnError(f'{source}: "file_path" must name the image.')
    size = round(number(row, "width", source) or 0), round(number(row, "height", source) or 0)
    camera_from_pixel = _camera_from_pixel(row["pix2cam"], source)
    # Its signs say which way the camera's axes point: OpenGL's in Mip-NeRF's own files.
    signs = np.sign(camera_from_pixel.diagonal())
    (fx, _, cx), (_, fy, cy), _ = np.linalg.inv(signs[:, None] * camera_from_pixel).tolist()
    pose = rigid_pose(row["cam2world"], source) * (*signs, 1)
    return View(
        listed, pose, Intrinsics(source, size, fx, fy, cx, cy), finder.versions(listed), split
    )


def _camera_from_pixel(value: Any, source: str) -> np.ndarray:
    """(3, 3), scaled so that it takes a pixel to a depth of 1."""
    with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
        matrix = np.asarray(value, np.float64).reshape(3, 3)
        matrix = matrix / abs(matrix[2, 2])
        is_pinhole = not (np.tril(matrix, -1).any() or matrix[0, 1])
        if is_pinhole and np.isfinite(matrix).all() and matrix.diagonal().prod() > 0:
            return matrix
    raise RaykilnError(
        f'{source}: "pix2cam" must be the inverse of a 3×3 camera matrix, '
        "with no skew and no mirroring."
    )
