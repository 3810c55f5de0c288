"""A still picture of a scene, for a page to show before its scripts run, or where none may."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from raykiln.geometry import paths
from raykiln.geometry.camera import Camera
from raykiln.geometry.turntable import turntable
from raykiln.geometry.upright_box import UprightBox
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import choose_compute
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.renderer import SplatRenderer

_PIXELS_PER_BYTE = 0.15
"""Of the scene's file, so that a small page stays small."""
_FEWEST_PIXELS = 10_000
_MOST_PIXELS = 600_000
_QUALITY = 70
_LOOKING_DOWN = 0.35
"""The sine of the angle."""
_WHITE = "#ffffff"
_DARK = "#17181c"


class Poster(NamedTuple):
    webp: bytes
    surround: str
    """A colour for the rest of the window."""


def poster_of(scene: SplatScene, file_bytes: int) -> Poster:
    pixels = int(np.clip(_PIXELS_PER_BYTE * file_bytes, _FEWEST_PIXELS, _MOST_PIXELS))
    camera = paths.shrunk(_camera_of(scene.scene_info), pixels)
    picture = SplatRenderer(scene, choose_compute("cpu", "auto")).render(camera)
    file = io.BytesIO()
    Image.fromarray(picture.to_uint8()).save(file, "WEBP", quality=_QUALITY)
    opacity = picture.opacity
    rim = np.concatenate([opacity[0], opacity[-1], opacity[:, 0], opacity[:, -1]])
    return Poster(file.getvalue(), _DARK if rim.mean() > 0.5 else _WHITE)


def _camera_of(scene_info: SceneInfo) -> Camera:
    """Much like the page's first view, which web/stage.js fits to the window."""
    cameras = scene_info.cameras
    subject = scene_info.subject
    if cameras and not subject:
        if paths.is_walk(cameras):
            return paths.tour(cameras, 2, scene_info.up)[0]
        return cameras[paths.best_photo(cameras, scene_info.bounds, None)]
    front = [max(cameras, key=lambda each: _merit(each, subject))] if cameras and subject else []
    return turntable(front, scene_info.bounds, scene_info.up, 1, subject)[0]


def _merit(camera: Camera, subject: UprightBox) -> float:
    """Greatest from the subject's front, and a little above it."""
    _, away, up = np.array(subject.axes) @ (subject.centre - camera.position)
    distance = np.linalg.norm(subject.centre - camera.position)
    return float(away / distance - abs(up / distance + _LOOKING_DOWN))
