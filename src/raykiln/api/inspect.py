"""What a data set holds, as training would read it; or how a run was trained."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from raykiln.api.verbs import verb
from raykiln.data.diagram import draw_scene
from raykiln.data.read import describe_skipped, read_scene_quietly
from raykiln.data.scene import Scene, Split
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.lenses import Lens
from raykiln.images import check_image, write_image
from raykiln.runs.folder import CHECKPOINT, RunFolder
from raykiln.runtime.cache import cache_folder
from raykiln.runtime.progress import Bar
from raykiln.runtime.threads import run_parts
from raykiln.settings.data import DataSettings
from raykiln.training.record import RunReport, describe_run
from raykiln.training.saved import SavedRun


@dataclass(frozen=True)
class InspectReport:
    format: str
    frames: int
    """Those that can be used."""
    skipped: int
    skipped_files: tuple[str, ...]
    unusable: int
    """How many of the skipped files are there, but cannot be used."""
    splits: dict[str, int]
    sizes: dict[str, int]
    """How many frames are used at each size, such as 800x800."""
    lenses: dict[str, int]
    masks: int
    points: int
    bounds: Bounds
    up: Vector
    near: float
    background: Vector | None
    memory_bytes: int
    """What the training pixels take. Past `--memory` they are read from a cache on disk."""
    assumptions: tuple[str, ...]
    picture: Path


@verb(DataSettings)
def inspect(
    data: str | Path, out: str | Path | None = None, **options: Any
) -> InspectReport | RunReport:
    """Read a data set, check its images, and draw its cameras and bounds to the picture `out`.

    `options` are the fields of DataSettings. By default the picture goes to the cache folder.
    Given a run folder, it reports that run's settings and progress instead.
    """
    if run := _run_at(Path(data)):
        if out is not None or DataSettings(**options) != DataSettings():
            raise RaykilnError(f"{data} is a run, and the options of inspect are for a data set.")
        return run
    if out is not None and Path(out).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise RaykilnError(f"--out must name a .png or .jpg file, not {out}.")
    scene = read_scene_quietly(Path(data), DataSettings(**options))
    _check_images(scene)
    picture = Path(out or cache_folder("inspect") / f"{scene.root.resolve().name}-cameras.png")
    inputs = (path for frame in scene.frames for path in (frame.image, frame.mask) if path)
    if picture.exists() and any(map(picture.samefile, inputs)):
        raise RaykilnError(f"{picture} is a picture of the data set. Give another --out.")
    write_image(picture, draw_scene(scene))
    cameras = [frame.camera for frame in scene.frames]
    unusable = [describe_skipped(scene)] if scene.unusable else []
    return InspectReport(
        format=scene.format,
        frames=len(scene.frames),
        skipped=len(scene.skipped),
        skipped_files=scene.skipped,
        unusable=len(scene.unusable),
        splits={split: len(scene.split(split)) for split in get_args(Split)},
        sizes=dict(Counter(f"{camera.width}x{camera.height}" for camera in cameras)),
        lenses=dict(Counter(_lens_name(camera.lens) for camera in cameras)),
        masks=sum(frame.mask is not None for frame in scene.frames),
        points=0 if scene.points is None else len(scene.points),
        bounds=scene.bounds,
        up=scene.up,
        near=scene.near,
        background=scene.background,
        memory_bytes=sum(4 * f.camera.width * f.camera.height for f in scene.split("train")),
        assumptions=(*unusable, *scene.assumptions),
        picture=picture,
    )


def _run_at(path: Path) -> RunReport | None:
    """A data set that was trained into its own folder counts as the data set."""
    if not (path / CHECKPOINT).is_file():
        return None
    run = describe_run(SavedRun.read(RunFolder(path)))
    return None if run.data == str(path.resolve()) else run


def _check_images(scene: Scene) -> None:
    files = [path for frame in scene.frames for path in (frame.image, frame.mask) if path]
    with Bar("Checking images") as bar:

        def check(number: int) -> None:
            check_image(files[number], allow_float=True)  # a photo's header was checked on reading
            bar.update(number / len(files))

        run_parts(check, len(files))


def _lens_name(lens: Lens) -> str:
    if lens.fisheye:
        return "fisheye"
    if lens.is_rational:
        return "rational"
    return "OpenCV" if lens.p1 or lens.p2 else "radial" if any(lens.coefficients) else "pinhole"
