"""The camera paths that nerfstudio's and instant-ngp's viewers save.

Each tool moves and scales a data set as it loads it, and saves its paths in that space of its own.
So a path means something only beside the data set, from which the move is worked out again.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from raykiln.data.formats.listing import from_opengl
from raykiln.data.formats.transforms_file import Fields, number, read_document
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.geometry.lenses import Lens
from raykiln.geometry.rigid import rigid_pose
from raykiln.images import Size

_DATAPARSER_FILE = "dataparser_transforms.json"
_NERFSTUDIO_FROM_COLMAP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_NGP_SCALE = 0.33
_NGP_OFFSET = 0.5


class DataSet(NamedTuple):
    """What the other tool knew of the scene."""

    format: str
    cameras: list[Camera]
    """In the world."""
    document: Fields
    """Its transforms file. Empty for other formats."""
    source: str


def numbers(fields: Fields, key: str, source: str, *counts: int) -> np.ndarray:
    """The finite numbers under `key`, in one row, of which there must be one of `counts`."""
    try:
        values = np.array(fields.get(key), np.float64).ravel()
    except (OverflowError, TypeError, ValueError):
        values = np.empty(0)
    if len(values) not in counts or not (np.abs(values) < 1e12).all():
        raise RaykilnError(f'{source}: "{key}" must hold {counts[-1]} finite numbers.')
    return values


def nerfstudio_cameras(document: Fields, path: Path, data: DataSet, size: Size) -> list[Camera]:
    """A camera for every frame of the video."""
    kind = str(document.get("camera_type") or "perspective").strip().lower()
    if kind not in ("perspective", "fisheye"):
        raise RaykilnError(f"{path} is a nerfstudio path for a {kind:.40} camera. Use perspective.")
    scale, parsed_from_world = _nerfstudio_space(path, data)
    world_from_parsed = np.linalg.inv(parsed_from_world)
    cameras = []
    for source, frame in _listed(document, "camera_path", path):
        pose = from_opengl(rigid_pose(frame.get("camera_to_world"), source))
        pose[:3, 3] /= scale
        lens = Lens(fisheye=kind == "fisheye")
        cameras.append(_camera(world_from_parsed @ pose, frame, source, size, lens))
    return cameras


def _nerfstudio_space(path: Path, data: DataSet) -> tuple[float, np.ndarray]:
    """A point of the world is moved by the matrix, and then scaled."""
    saved = path.with_name(_DATAPARSER_FILE)
    if saved.is_file():
        parser = read_document(saved)
        matrix = rigid_pose(parser.get("transform"), str(saved))
        # That file starts from COLMAP's world, as it was before the transforms file's own turn.
        if "applied_transform" in data.document:
            matrix = matrix @ np.linalg.inv(
                rigid_pose(data.document["applied_transform"], data.source)
            )
        return _positive(parser, "scale", str(saved)), matrix
    matrix = np.eye(4)
    if data.format == "blender" or not data.cameras:
        return 1.0, matrix
    # By default, the cameras' mean up becomes +z, and they are centred and fitted within ±1.
    turn = _NERFSTUDIO_FROM_COLMAP if data.format == "colmap" else np.eye(3)
    poses = np.array([camera.world_from_camera for camera in data.cameras])
    up = turn @ -poses[:, :3, 1].mean(0)
    if up.any():
        turn = Rotation.align_vectors([(0, 0, 1)], [up])[0].as_matrix() @ turn
    positions = poses[:, :3, 3] @ turn.T
    matrix[:3, :3] = turn
    matrix[:3, 3] = -positions.mean(0)
    return 1 / (float(np.abs(positions - positions.mean(0)).max()) or 1), matrix


def instant_ngp_cameras(document: Fields, path: Path, data: DataSet, size: Size) -> list[Camera]:
    """A camera for each keyframe."""
    scale, offset = _ngp_space(data)
    cameras = []
    for source, frame in _listed(document, "path", path):
        quaternion = numbers(frame, "R", source, 4)
        if np.linalg.norm(quaternion) < 1e-6:
            raise RaykilnError(f'{source}: "R" is not a rotation.')
        rotation = Rotation.from_quat(quaternion).as_matrix()
        # Its axes are the world's y, z and x.
        pose = np.column_stack([rotation, numbers(frame, "T", source, 3)])[[2, 0, 1]]
        pose[:, 3] = (pose[:, 3] - offset) / scale
        cameras.append(_camera(rigid_pose(pose, source), frame, source, size, Lens()))
    is_loop = str(document.get("loop")).lower() in ("true", "1")
    return [*cameras, cameras[0]] if is_loop else cameras


def _ngp_space(data: DataSet) -> tuple[float, Any]:
    """A point of the world is scaled, and then offset."""
    document = data.document
    if "aabb" in document:
        low, high = numbers(document, "aabb", data.source, 6).reshape(2, 3)
        scale = 1 / max(float(np.abs(high - low).max()), 1e-6)
        return scale, _NGP_OFFSET - scale * (low + high) / 2
    scale = _positive(document, "scale", data.source) if "scale" in document else _NGP_SCALE
    has_offset = "offset" in document
    return scale, numbers(document, "offset", data.source, 1, 3) if has_offset else _NGP_OFFSET


def _listed(document: Fields, key: str, path: Path) -> list[tuple[str, Fields]]:
    frames = document[key]
    if not isinstance(frames, list) or not frames or not all(isinstance(f, dict) for f in frames):
        raise RaykilnError(f'{path}: "{key}" must list one camera or more.')
    return [(f"{path}, camera {index}", frame) for index, frame in enumerate(frames)]


def _positive(fields: Fields, key: str, source: str) -> float:
    value = number(fields, key, source)
    if value is None or value < 1e-12:
        raise RaykilnError(f'{source}: "{key}" must be a positive number.')
    return value


def _camera(pose: np.ndarray, frame: Fields, source: str, size: Size, lens: Lens) -> Camera:
    degrees = _positive(frame, "fov", source)
    if degrees >= 180:
        raise RaykilnError(f'{source}: "fov" is vertical, in degrees, and must be under 180.')
    width, height = size
    focal = height / 2 / math.tan(math.radians(degrees) / 2)
    return Camera(pose, width, height, focal, focal, width / 2, height / 2, lens)
