"""What `render --poses` reads: a transforms file, or a path saved by a viewer."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from raykiln.data.camera_files import read_cameras
from raykiln.data.formats.listing import from_opengl
from raykiln.data.formats.transforms_file import Fields, number, read_document
from raykiln.data.peer_paths import DataSet, instant_ngp_cameras, nerfstudio_cameras, numbers
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.images import Size
from raykiln.protocols import SceneInfo
from raykiln.runtime.progress import note

_DEFAULT_SIZE = 1280, 720
_TESTED_CAMERAS = 100
_NEARLY_ALL = 0.9
_MOST = 0.7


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
    path: Path,
    size: Size | None,
    like: Camera | None,
    scene_info: SceneInfo,
    data_set: Callable[[], DataSet],
) -> PathFile:
    """`size` and `like` are as for `read_cameras`, and `scene_info` is the model's, in the world.

    Only other tools' paths call `data_set`.
    """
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
        if _has_opencv_axes(cameras, scene_info):
            note(
                f"The cameras of {path} face away and are upside down, as happens when poses have "
                "OpenCV's camera axes in place of OpenGL's. Their y and z axes are negated."
            )
            cameras = [
                dataclasses.replace(camera, world_from_camera=from_opengl(camera.world_from_camera))
                for camera in cameras
            ]
        return PathFile(cameras)
    return PathFile(
        cameras,
        is_keyframes=True,
        distances=_distances(document, path, cameras),
        options=_page_options(document, path),
        shows_panorama=document.get("panorama") is not False,
    )


def _has_opencv_axes(cameras: list[Camera], scene_info: SceneInfo) -> bool:
    """Whether they are both back to front and upside down: a path that looks outward is upright.

    Each is compared with the nearest training camera, or else with one that faces the scene.
    """
    poses = np.stack(
        [c.world_from_camera[:3] for c in cameras[:: len(cameras) // _TESTED_CAMERAS + 1]]
    )
    _, downs, forwards, positions = np.moveaxis(poses, 2, 0)
    usual_downs, usual_forwards = np.negative(scene_info.up), scene_info.bounds.centre - positions
    if scene_info.cameras:
        seen = np.stack([camera.world_from_camera[:3] for camera in scene_info.cameras])
        nearest = seen[np.linalg.norm(positions[:, None] - seen[..., 3], axis=2).argmin(1)]
        usual_downs, usual_forwards = nearest[..., 1], nearest[..., 2]
    faces_away = (forwards * usual_forwards).sum(1) < 0
    is_upside_down = (downs * usual_downs).sum(1) < 0
    # A camera that looks straight down can be either way up.
    return bool(faces_away.mean() > _NEARLY_ALL and is_upside_down.mean() > _MOST)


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
