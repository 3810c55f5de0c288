"""What `render --poses` reads: a transforms file, or a path saved by a viewer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from raykiln.data.camera_files import read_cameras
from raykiln.data.formats.transforms_file import Fields, number, read_document
from raykiln.data.peer_paths import DataSet, instant_ngp_cameras, nerfstudio_cameras, numbers
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.images import Size

_DEFAULT_SIZE = 1280, 720


@dataclass(frozen=True)
class PathFile:
    cameras: list[Camera]
    """In the world."""
    is_keyframes: bool = False
    """Whether the cameras are points for a smooth path to pass through."""
    distances: np.ndarray | None = None
    """(N,): how far ahead of each camera lies the point that it looks at."""
    seconds: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Fields of RenderSettings."""
    shows_panorama: bool = True


def read_path_file(
    path: Path, size: Size | None, like: Camera | None, data_set: Callable[[], DataSet]
) -> PathFile:
    """`size` and `like` are as for `read_cameras`. Only other tools' paths call `data_set`."""
    document = read_document(path)
    usual_size = (like.width, like.height) if like else _DEFAULT_SIZE
    if "frames" not in document and "camera_path" in document:
        size = size or _stated_size(document, path) or usual_size
        cameras = nerfstudio_cameras(document, path, data_set(), size)
        fps = number(document, "fps", str(path))
        return PathFile(cameras, options={"fps": fps})
    if "frames" not in document and "path" in document:
        cameras = instant_ngp_cameras(document, path, data_set(), size or usual_size)
        seconds = number(document, "duration_seconds", str(path))
        return PathFile(cameras, is_keyframes=True, seconds=seconds)
    cameras = read_cameras(path, size, like)
    if document.get("keyframes") is not True:
        return PathFile(cameras)
    return PathFile(
        cameras,
        is_keyframes=True,
        distances=_distances(document, path, cameras),
        options=_page_options(document, path),
        shows_panorama=document.get("panorama") is not False,
    )


def _stated_size(document: Fields, path: Path) -> Size | None:
    width = number(document, "render_width", str(path))
    height = number(document, "render_height", str(path))
    if width is None and height is None:
        return None
    if width is None or height is None or min(width, height) < 1:
        raise RaykilnError(f'{path}: "render_width" and "render_height" must both be at least 1.')
    return round(width), round(height)


def _distances(document: Fields, path: Path, cameras: list[Camera]) -> np.ndarray | None:
    frames = document["frames"]
    if not all("target" in frame for frame in frames):
        return None
    targets = [numbers(frame, "target", f"{path}, frame {k}", 3) for k, frame in enumerate(frames)]
    pairs = zip(targets, cameras, strict=True)
    return np.array([(target - camera.position) @ camera.forward for target, camera in pairs])


def _page_options(document: Fields, path: Path) -> dict[str, Any]:
    options = {"background": document.get("background")}
    for key, count in (("box", 6), ("box_axes", 9)):
        if document.get(key) is not None:
            options[key] = tuple(numbers(document, key, str(path), count).tolist())
    return options
