"""One small capture, written in each format, for the readers to give back."""

import json

import numpy as np
import torch
from PIL import Image

from raykiln.data.read import read_scene
from raykiln.geometry.camera import Camera
from raykiln.settings.data import DataSettings

SIZE = 48, 32
FOCAL = 40.0
COUNT = 9
OPENGL = np.diag([1, -1, -1, 1])


def read(path, **options):
    return read_scene(path, DataSettings(**options))


def ring(count=COUNT, distance=4.0, elevation=0.4):
    """Cameras that circle the origin, with z up."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    level, height = distance * np.cos(elevation), distance * np.sin(elevation)
    return [aimed((level * np.cos(a), level * np.sin(a), height), (0, 0, 0)) for a in angles]


def aimed(position, target, up=(0, 0, 1)):
    pose = Camera.looking_at(position, target, up).world_from_camera
    return Camera(pose, *SIZE, FOCAL, FOCAL, SIZE[0] / 2, SIZE[1] / 2)


def picture(number, size=SIZE):
    return np.random.default_rng(number).integers(0, 256, (size[1], size[0], 3), np.uint8)


def save(path, pixels, orientation=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, exif=exif)


def write_images(folder, size=SIZE, count=COUNT):
    for number in range(count):
        save(folder / f"p{number}.png", picture(number, size))


def transforms_document(**fields):
    frames = [
        {
            "file_path": f"images/p{number}.png",
            "transform_matrix": (camera.world_from_camera @ OPENGL).tolist(),
        }
        for number, camera in enumerate(ring())
    ]
    return {"fl_x": FOCAL, "w": SIZE[0], "h": SIZE[1], **fields, "frames": frames}


def write_transforms(folder, document=None, name="transforms.json"):
    if not (folder / "images").exists():
        write_images(folder / "images")
    (folder / name).write_text(json.dumps(document or transforms_document(), indent=1))
    return folder


def write_mipnerf(folder, views, axes=(1, -1, -1)):
    """Each view is a split, its image's name and its camera."""
    document = {}
    for split, name, camera in views:
        matrix = [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]
        row = {
            "file_path": name,
            "cam2world": (camera.world_from_camera * (*axes, 1)).tolist(),
            "pix2cam": (np.diag(axes) @ np.linalg.inv(matrix)).tolist(),
            "width": camera.width,
            "height": camera.height,
        }
        for key, value in row.items():
            document.setdefault(split, {}).setdefault(key, []).append(value)
    (folder / "metadata.json").write_text(json.dumps(document))
    return folder


def cameras_of(scene):
    return [frame.camera for frame in scene.frames]


def assert_same_rays(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.width, ours.height) == (theirs.width, theirs.height)
        torch.testing.assert_close(ours.rays(), theirs.rays(), atol=tolerance, rtol=0)
