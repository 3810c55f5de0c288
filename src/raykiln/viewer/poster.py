"""A still picture of a scene, for a page to show before its scripts run, or where none may."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from raykiln.geometry import paths
from raykiln.geometry.camera import Camera
from raykiln.geometry.turntable import turntable
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import choose_compute
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.renderer import SplatRenderer

_PIXELS_PER_BYTE = 0.15
"""Of the scene's file, so that a small page stays small."""
_FEWEST_PIXELS = 10_000
_MOST_PIXELS = 600_000
_QUALITY = 70


class Poster(NamedTuple):
    webp: bytes
    surround: str
    """The colour of the picture's rim, as #rrggbb."""


def poster_of(scene: SplatScene, file_bytes: int) -> Poster:
    pixels = int(np.clip(_PIXELS_PER_BYTE * file_bytes, _FEWEST_PIXELS, _MOST_PIXELS))
    camera = paths.shrunk(_camera_of(scene.scene_info), pixels)
    picture = SplatRenderer(scene, choose_compute("cpu", "auto")).render(camera).to_uint8()
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "WEBP", quality=_QUALITY)
    rim = np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
    return Poster(file.getvalue(), "#" + np.median(rim, axis=0).astype(np.uint8).tobytes().hex())


def _camera_of(scene_info: SceneInfo) -> Camera:
    cameras = scene_info.cameras
    if not cameras:
        return turntable((), scene_info.bounds, scene_info.up, 1)[0]
    return cameras[paths.best_photo(cameras, scene_info.bounds, scene_info.subject)]
