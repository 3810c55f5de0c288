"""What raykiln notes in a splat file: how its splats were moved, and what scene they show.

{"format_version": 1, "file_from_model": 4×4 rows, "scene": SceneInfo's JSON}
"""

import dataclasses
import json
import math
from typing import Any

import numpy as np

from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import upright_axes
from raykiln.protocols import SceneInfo
from raykiln.settings.data import DataSettings
from raykiln.splats.formats.contents import UnreadableError
from raykiln.splats.gaussians import Splats

FORMAT_VERSION = 1
_CAMERAS = 24
"""With this many, a PLY's header stays within the 10 kB that some viewers search for its end."""
_OUTLIER_PERCENT = 2


def encode_record(scene_info: SceneInfo, file_from_model: np.ndarray) -> str:
    """The data set's path is left out, since these files are published."""
    scene = dataclasses.replace(scene_info, cameras=(), data=None).to_json()
    if scene_info.cameras:
        decimals = 5 - math.floor(math.log10(scene_info.bounds.radius))
        first = paths.best_photo(scene_info.cameras, scene_info.bounds, scene_info.subject)
        cameras, _ = paths.spread_out(scene_info.cameras, _CAMERAS, first)
        scene["cameras"] = [_short_json(camera, decimals) for camera in cameras]
    record = {
        "format_version": FORMAT_VERSION,
        "file_from_model": file_from_model.tolist(),
        "scene": scene,
    }
    return json.dumps(record, separators=(",", ":"), allow_nan=False)


def _short_json(camera: Camera, position_decimals: int) -> dict[str, Any]:
    pose = camera.world_from_camera.round(6)
    pose[:3, 3] = camera.position.round(position_decimals)
    value = {**camera.to_json(), "world_from_camera": pose.tolist(), "lens": {}}
    return value | {name: round(float(value[name]), 2) for name in ("fx", "fy", "cx", "cy")}


def decode_record(text: str) -> tuple[SceneInfo, np.ndarray]:
    """The scene, and file_from_model."""
    try:
        record = json.loads(text)
        if record["format_version"] > FORMAT_VERSION:
            raise UnreadableError(
                f"has a record of format version {record['format_version']}, and this raykiln "
                f"reads up to {FORMAT_VERSION}. Upgrade raykiln to open it"
            )
        file_from_model = np.array(record["file_from_model"], np.float64).reshape(4, 4)
        scene_info = SceneInfo.from_untrusted_json(record["scene"])
        if scene_info and _is_rigid(file_from_model):
            DataSettings(**(scene_info.data_settings or {}))  # type: ignore[arg-type]
            return dataclasses.replace(scene_info, data=None), file_from_model
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError):
        pass
    raise UnreadableError("has a damaged record of its scene and cameras")


def _is_rigid(matrix: np.ndarray) -> bool:
    rotation = matrix[:3, :3]
    return bool(
        np.isfinite(matrix).all()
        and np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-4)
        and np.linalg.det(rotation) > 0
        and np.array_equal(matrix[3], (0, 0, 0, 1))
    )


def guess_scene_info(splats: Splats, up: Vector) -> SceneInfo:
    """For a file with no record: a box round the bulk of the splats, which strays do not move."""
    means = splats.means[:: len(splats) // 100_000 + 1].double().numpy()
    low, high = np.percentile(means, (_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT), axis=0)
    splat_size = float(splats.log_scales.amax(1).median().exp())
    half_size = 0.55 * (high - low) + max(splat_size, 1e-6 * float(np.abs(means).max()))
    return SceneInfo(Bounds.around((low + high) / 2, half_size), up, ())


def upright_from_model(scene_info: SceneInfo, file_up: Vector) -> np.ndarray:
    """(4, 4): puts the subject at the origin, upright, and seen from the front with +x right."""
    subject = scene_info.subject
    cameras = scene_info.cameras
    centre = paths.middle(cameras, scene_info.bounds, subject)
    away = np.zeros(3)
    if cameras:
        away = cameras[paths.best_photo(cameras, scene_info.bounds, subject)].forward
    model_axes = upright_axes(subject.axes[2] if subject else scene_info.up, away)
    matrix = np.eye(4)
    matrix[:3, :3] = upright_axes(file_up).T @ model_axes
    matrix[:3, 3] = -matrix[:3, :3] @ centre
    return matrix
