"""Render a run or an octree along a path, to PNGs or a video."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.load import load
from raykiln.data.camera_files import holds_keyframes, read_cameras
from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.camera import Camera
from raykiln.geometry.splines import interpolate
from raykiln.outputs.stills import write_stills
from raykiln.outputs.video import write_video
from raykiln.protocols import Picture, Renderer, SceneInfo, Volume
from raykiln.runtime.progress import note, track
from raykiln.settings.render import RenderSettings, require_drawable

_LOOP_FRAMES, _TOUR_FRAMES, _FRAMES_PER_KEY = 120, 360, 60
_TIMED_FRAME = 2
"""The first may include compiling."""
_PATIENT_MINUTES = 2
_OTHER_MEDIA = {".avi", ".gif", ".jpeg", ".jpg", ".mkv", ".mov", ".png", ".webm"}


@dataclass(frozen=True)
class RenderReport:
    out: Path
    frames: int
    width: int
    height: int
    """Of the first frame."""
    seconds: float


def render(model: str | Path | Renderer, out: str | Path, **options: Any) -> RenderReport:
    """Write a video if `out` ends in .mp4, and otherwise PNGs into that folder.

    `options` are the fields of RenderSettings. No data set is needed.
    """
    settings, out = RenderSettings(**options), Path(out)
    video = out.suffix.lower() == ".mp4"
    if out.suffix.lower() in _OTHER_MEDIA or (out.exists() and out.is_dir() == video):
        raise RaykilnError(f"--out takes a folder for PNGs or an .mp4 file, and {out} is neither.")
    if video and (settings.rgba or settings.depth):
        raise RaykilnError("A video cannot hold --rgba or --depth. Give a folder as --out.")
    if isinstance(model, str | os.PathLike):
        model = load(model, device=settings.device, backend=settings.backend)

    plan = _from_file if settings.poses else _fitted
    cameras = plan(model.scene_info, settings)
    width, height = cameras[0].width, cameras[0].height
    start = time.perf_counter()
    if video:
        if width % 2 or height % 2:
            note(f"H.264 needs even sides, so {width}×{height} is padded by a pixel.")
        cameras = [paths.reframe(camera, width, height) for camera in cameras]
    pictures = _pictures(model, cameras)
    if video:
        write_video(out, (picture.to_uint8() for picture in pictures), settings.fps)
    else:
        write_stills(out, pictures, len(cameras), settings.rgba, settings.depth)
    return RenderReport(out, len(cameras), width, height, time.perf_counter() - start)


def _pictures(model: Renderer, cameras: list[Camera]) -> Iterator[Picture]:
    for number, camera in enumerate(track(cameras, "Rendering"), 1):
        start = time.perf_counter()
        picture = model.render(camera)
        minutes = (time.perf_counter() - start) * (len(cameras) - number) / 60
        if number == _TIMED_FRAME and minutes > _PATIENT_MINUTES:
            tree = ", or an octree from `raykiln bake`," if isinstance(model, Volume) else ""
            note(
                f"{len(cameras)} frames of {camera.width}×{camera.height} will take about "
                f"{minutes:.0f} minutes. A smaller --size or --frames{tree} is quicker."
            )
        yield picture


def _size(settings: RenderSettings) -> tuple[int, int] | None:
    return settings.size and (int(settings.size[0]), int(settings.size[1]))


def _from_file(scene_info: SceneInfo, settings: RenderSettings) -> list[Camera]:
    file = Path(settings.poses or "")
    like = paths.typical(scene_info.cameras) if scene_info.cameras else None
    cameras = read_cameras(file, _size(settings), like)
    for camera in cameras:
        require_drawable((camera.width, camera.height), f"{file}, or --size,")
    if settings.frames or holds_keyframes(file):
        return interpolate(cameras, settings.frames or _FRAMES_PER_KEY * (len(cameras) - 1) + 1)
    return cameras


def _fitted(scene_info: SceneInfo, settings: RenderSettings) -> list[Camera]:
    seen, kind = scene_info.cameras, settings.path
    if kind == "auto":
        kind = "spiral" if paths.faces_forward(seen) else "orbit"
    if kind == "orbit":
        cameras = paths.orbit(
            seen, scene_info.bounds, scene_info.up, settings.frames or _LOOP_FRAMES
        )
    elif not seen:
        raise RaykilnError(
            f"--path {kind} follows the training cameras, which this model does not record. "
            "Use --path orbit, or --poses."
        )
    elif kind == "spiral":
        cameras = paths.spiral(seen, scene_info.bounds, settings.frames or _LOOP_FRAMES)
    else:
        cameras = paths.tour(seen, settings.frames or _TOUR_FRAMES)
    size = _size(settings)
    return [paths.reframe(camera, *size) for camera in cameras] if size else cameras
