"""A data set made on the spot by a ray tracer, for the demo and the tests."""

import math
import tempfile
from pathlib import Path

import numpy as np

from raykiln.demo_scene.orrery import orrery
from raykiln.demo_scene.tracer import photograph
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.images import write_image
from raykiln.runs.files import read_json, write_json
from raykiln.runtime.progress import Bar, note
from raykiln.runtime.threads import run_parts

FOV_DEGREES = 36.0
_DISTANCE = 4.3
_TARGET = np.array([0, 0, -0.14])
_GOLDEN_ANGLE = 180 * (3 - math.sqrt(5))
_OPENGL_AXES = np.diag([1, -1, -1, 1])


def demo_camera(azimuth: float, elevation: float, size: int) -> Camera:
    """A square view of the whole scene, from angles in degrees."""
    around = math.radians(azimuth)
    above = math.radians(elevation)
    level = math.cos(above)
    offset = np.array([level * math.cos(around), level * math.sin(around), math.sin(above)])
    position = _TARGET + _DISTANCE * offset
    return Camera.looking_at(position, _TARGET, size=(size, size), fov_degrees=FOV_DEGREES)


def demo_cameras(split: str, count: int, size: int) -> list[Camera]:
    """Training views spread evenly over a dome that dips below the books; the others circle it."""
    if split == "train":
        elevations = np.degrees(np.arcsin(np.linspace(0.96, -0.45, count)))
        return [demo_camera(n * _GOLDEN_ANGLE, up, size) for n, up in enumerate(elevations)]
    first, elevation = (-62, 24) if split == "test" else (-75, 32)
    return [demo_camera(first + 360 * n / count, elevation, size) for n in range(count)]


def is_demo_scene(folder: Path) -> bool:
    """Whether `write_demo_scene` filled this folder, as told by the first training camera."""
    try:
        first = read_json(folder / "transforms_train.json")["frames"][0]["transform_matrix"]
        ours = demo_cameras("train", 1, 1)[0].world_from_camera @ _OPENGL_AXES
        return np.allclose(first, ours)
    except (RaykilnError, LookupError, TypeError, ValueError):
        return False


def ensure_demo_scene(folder: Path, size: int = 256) -> None:
    """Make the demo's data set, unless an earlier demo did. Never add to a folder of the user's."""
    if is_demo_scene(folder):
        return
    if folder.exists() and any(folder.iterdir()):
        raise RaykilnError(f"{folder} holds something that is not the demo's. Give another --out.")
    note(f"Ray tracing a data set into {folder}")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".data-", dir=folder.parent) as scratch:
        write_demo_scene(Path(scratch) / "data", size)  # an interrupted demo leaves no half of it
        folder.rmdir()
        (Path(scratch) / "data").rename(folder)


def write_demo_scene(
    folder: Path, size: int = 256, train_views: int = 48, val_views: int = 2, test_views: int = 6
) -> None:
    """Write RGBA pictures of the orrery, and their cameras, in the Blender format."""
    counts = {"train": train_views, "val": val_views, "test": test_views}
    views = {
        split: [(f"./{split}/r_{n}", at) for n, at in enumerate(demo_cameras(split, count, size))]
        for split, count in counts.items()
    }
    solids = orrery()
    jobs = [view for split in views.values() for view in split]
    with Bar("Ray tracing the demo scene") as bar:

        def shoot(number: int) -> None:
            name, camera = jobs[number]
            write_image(folder / f"{name}.png", photograph(solids, camera))
            bar.update(number / len(jobs))

        run_parts(shoot, len(jobs))
    # Last, so that a folder with all its transforms files is complete.
    for split in ("val", "test", "train"):
        frames = [
            {"file_path": name, "transform_matrix": (at.world_from_camera @ _OPENGL_AXES).tolist()}
            for name, at in views[split]
        ]
        transforms = {"camera_angle_x": math.radians(FOV_DEGREES), "frames": frames}
        write_json(folder / f"transforms_{split}.json", transforms)
