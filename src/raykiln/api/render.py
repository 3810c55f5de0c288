"""Render a model along a path, to PNGs or a video."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.crop import cropped
from raykiln.api.load import load_model
from raykiln.api.render_paths import DEFAULT_FPS, cameras_along, fitted_cameras, read_poses
from raykiln.api.verbs import verb
from raykiln.api.world import in_world, scene_info_in_world
from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.camera import Camera
from raykiln.octree.renderer import OctreeRenderer
from raykiln.outputs.stills import write_stills
from raykiln.outputs.video import write_video
from raykiln.protocols import Picture, Renderer, Surface, Volume
from raykiln.runtime.progress import note, track
from raykiln.settings.render import RenderSettings
from raykiln.settings.values import parse_colour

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


@verb(RenderSettings)
def render(model: str | Path | Renderer, out: str | Path, **options: Any) -> RenderReport:
    """Write a video if `out` ends in .mp4, and otherwise PNGs into that folder.

    `options` are the fields of RenderSettings. No data set is needed.
    """
    settings = RenderSettings(**options)
    out = Path(out)
    video = out.suffix.lower() == ".mp4"
    if out.suffix.lower() in _OTHER_MEDIA or (out.exists() and out.is_dir() == video):
        raise RaykilnError(f"--out takes a folder for PNGs or an .mp4 file, and {out} is neither.")
    if video and (settings.rgba or settings.depth):
        raise RaykilnError("A video cannot hold --rgba or --depth. Give a folder as --out.")
    whole = load_model(model, device=settings.device, backend=settings.backend)
    shown, cameras, settings = _staged(_normals_of(whole) if settings.normals else whole, settings)
    width, height = cameras[0].width, cameras[0].height
    background = parse_colour(settings.background or "white", "background")
    start = time.perf_counter()
    if video:
        if width % 2 or height % 2:
            note(f"H.264 needs even sides, so {width}×{height} is padded by a pixel.")
        cameras = [paths.reframe(camera, width, height) for camera in cameras]
        frames = (picture.to_uint8(background) for picture in _pictures(shown, cameras))
        write_video(out, frames, settings.fps or DEFAULT_FPS)
    else:
        behind = None if settings.rgba else background
        write_stills(out, _pictures(shown, cameras), len(cameras), behind, settings.depth)
    return RenderReport(out, len(cameras), width, height, time.perf_counter() - start)


def _normals_of(model: Renderer) -> Renderer:
    if not isinstance(model, Surface):
        raise RaykilnError("--normals needs a run of --model neus. Any model can give --depth.")
    return model.showing_normals()


def _staged(
    model: Renderer, settings: RenderSettings
) -> tuple[Renderer, list[Camera], RenderSettings]:
    """What to draw and the cameras, both in the world; and the settings with those of --poses."""
    if not settings.poses:
        part, scene_info = cropped(model, settings)
        return in_world(part), fitted_cameras(part, scene_info, settings), settings
    file, settings = read_poses(model.scene_info, settings)
    cameras = cameras_along(file, scene_info_in_world(model.scene_info), settings)
    if isinstance(model, OctreeRenderer) and not file.shows_panorama:
        model = model.without_panorama()
    if settings.box or settings.subject:
        model, _ = cropped(model, settings)
    return in_world(model), cameras, settings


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
