"""The cameras that `render` draws from, in the data set's world."""

import dataclasses
from pathlib import Path

from raykiln.api.crop import outline_of
from raykiln.api.load import scene_of
from raykiln.api.world import scene_info_in_world
from raykiln.data.formats.transforms_file import read_document
from raykiln.data.path_files import PathFile, read_path_file
from raykiln.data.peer_paths import DataSet
from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.camera import Camera
from raykiln.geometry.splines import interpolate
from raykiln.geometry.turntable import Shot, turntable
from raykiln.protocols import Renderer, SceneInfo
from raykiln.runtime.progress import warn
from raykiln.settings.render import MAX_FRAMES, RenderSettings, require_drawable

DEFAULT_FPS = 30.0
_LOOP_FRAMES = 120
_TOUR_FRAMES = 360
_FRAMES_PER_KEY = 60


def suited_path(scene_info: SceneInfo) -> str:
    """What `--path auto` stands for."""
    seen = scene_info.cameras
    if scene_info.subject or not seen:
        return "orbit"
    if paths.is_walk(seen):
        return "tour"
    if paths.faces_forward(seen):
        return "spiral"
    return "orbit" if paths.converges(seen, scene_info.bounds) else "tour"


def fitted_cameras(model: Renderer, own: SceneInfo, settings: RenderSettings) -> list[Camera]:
    """`own` is the model's scene, with its subject."""
    scene_info = scene_info_in_world(own)
    seen = scene_info.cameras
    size = _size(settings)
    kind = settings.path if settings.path != "auto" else suited_path(scene_info)
    count = settings.frames or _LOOP_FRAMES
    if kind == "orbit" or settings.directs_orbit:
        outline = outline_of(model, own.subject) if own.subject else None
        outline = None if outline is None else own.placement.to_world(outline)
        shot = Shot(size, settings.distance or 1.0, settings.elevation, outline)
        return turntable(seen, scene_info.bounds, scene_info.up, count, scene_info.subject, shot)
    if not seen:
        raise RaykilnError(
            f"--path {kind} follows the training cameras, which this model does not record. "
            "Use --path orbit, or --poses."
        )
    if kind == "spiral":
        cameras = paths.spiral(seen, scene_info.bounds, count)
    else:
        cameras = paths.tour(seen, settings.frames or _TOUR_FRAMES, scene_info.up)
    return [paths.reframe(camera, *size) for camera in cameras] if size else cameras


def read_poses(scene_info: SceneInfo, settings: RenderSettings) -> tuple[PathFile, RenderSettings]:
    """The file of --poses; and the settings, with the file's for those that are not given."""
    path = Path(settings.poses or "")
    like = paths.typical(scene_info.cameras) if scene_info.cameras else None
    world = scene_info_in_world(scene_info)
    file = read_path_file(path, _size(settings), like, world, lambda: _data_set(scene_info))
    for camera in file.cameras:
        require_drawable((camera.width, camera.height), f"{path}, or --size,")
    given = {name for name in file.options if getattr(settings, name) is not None}
    if settings.box or settings.subject:
        given |= {"box", "box_axes"}
    try:
        options = {name: value for name, value in file.options.items() if name not in given}
        return file, dataclasses.replace(settings, **options)
    except RaykilnError as error:
        raise RaykilnError(f"{path}: {error}") from error


def cameras_along(file: PathFile, scene_info: SceneInfo, settings: RenderSettings) -> list[Camera]:
    """`scene_info` is in the world."""
    keys = file.cameras
    if not (settings.frames or file.is_keyframes):
        return keys
    count = _FRAMES_PER_KEY * (len(keys) - 1) + 1
    if file.seconds and file.seconds > 0:
        count = round(min(file.seconds * (settings.fps or DEFAULT_FPS), MAX_FRAMES + 1)) or 1
    count = settings.frames or count
    if count > MAX_FRAMES:
        raise RaykilnError(f"{settings.poses} makes over {MAX_FRAMES:,} frames. Give --frames.")
    distances = file.distances
    if distances is None:
        distances = paths.focus_distances(keys, scene_info.bounds)
    return interpolate(keys, count, scene_info.up, distances)


def _size(settings: RenderSettings) -> tuple[int, int] | None:
    return settings.size and (int(settings.size[0]), int(settings.size[1]))


def _data_set(scene_info: SceneInfo) -> DataSet:
    to_world = scene_info.placement.camera_to_world
    try:
        scene = scene_of(scene_info, None)
    except RaykilnError:
        warn(
            "This path is in another tool's coordinates, which follow from the data set. "
            "That is not at hand, so they are estimated from the model's cameras."
        )
        return DataSet("transforms", list(map(to_world, scene_info.cameras)), {}, "")
    name = "transforms_train.json" if scene.format == "blender" else "transforms.json"
    file = scene.file or scene.root / name
    has_document = scene.format in ("blender", "transforms") and file.is_file()
    cameras = [to_world(frame.camera) for frame in scene.frames]
    return DataSet(scene.format, cameras, read_document(file) if has_document else {}, str(file))
