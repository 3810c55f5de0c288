"""Cameras to render from: any transforms file, with or without its images."""

import dataclasses
from pathlib import Path

from raykiln.data.formats.finder import Finder
from raykiln.data.formats.transforms_file import Entry, read_document, read_entries
from raykiln.data.sizes import same_shape
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.images import Size, read_header

_BLENDER_SIZE = 800, 800


def read_cameras(path: Path, size: Size | None = None, like: Camera | None = None) -> list[Camera]:
    """The file's cameras, in its order. `like` supplies what the file leaves out.

    They are of `size`; else of `like`'s, unless the file states another shape; else of the file's.
    A new shape keeps the horizontal field of view.
    """
    entries = read_entries(read_document(path), path)
    if not entries:
        raise RaykilnError(f"{path} lists no frames.")
    finder = Finder(path.parent)
    cameras = []
    for entry in entries:
        camera = _stated_camera(entry, size, like, finder)
        if size:
            camera = _reframed(camera, size)
        elif like and same_shape(_size(camera), _size(like)):
            camera = camera.resized(*_size(like))
        cameras.append(camera)
    return cameras


def _size(camera: Camera) -> Size:
    return camera.width, camera.height


def _stated_camera(entry: Entry, size: Size | None, like: Camera | None, finder: Finder) -> Camera:
    intrinsics = entry.intrinsics
    pose = entry.world_from_camera
    if not intrinsics.has_focal_length:
        if like is None:
            raise RaykilnError(f'{entry.source}: there is no "fl_x" or "camera_angle_x".')
        camera = dataclasses.replace(like, world_from_camera=pose)
        return _reframed(camera, intrinsics.size or _size(like))
    if intrinsics.size:
        return intrinsics.camera(pose, intrinsics.size)
    wanted = size or (_size(like) if like else None)
    in_pixels = any((intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy))
    both_angles = intrinsics.fov_x and intrinsics.fov_y
    if wanted and not in_pixels and not both_angles:
        return intrinsics.camera(pose, wanted)
    if image := finder.versions(str(entry.fields.get("file_path", ""))).get(1):
        return intrinsics.camera(pose, read_header(image).size)
    if intrinsics.cx and intrinsics.cy:
        centred = round(2 * intrinsics.cx), round(2 * intrinsics.cy)
        return dataclasses.replace(intrinsics, size=centred).camera(pose, centred)
    return intrinsics.camera(pose, wanted or _BLENDER_SIZE)


def _reframed(camera: Camera, size: Size) -> Camera:
    stretched = camera.resized(*size)
    if same_shape(_size(camera), size):
        return stretched
    zoom = size[0] / camera.width
    cy = size[1] / 2 + (camera.cy - camera.height / 2) * zoom
    return dataclasses.replace(stretched, fy=camera.fy * zoom, cy=cy)
