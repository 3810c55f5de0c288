"""From photos or a video to a page, a splat file and a video, in one call."""

import functools
import math
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api import build_products as products
from raykiln.api.build_advice import advice_on
from raykiln.api.build_training import HeldOut, train_for_build
from raykiln.api.load import load_model
from raykiln.api.poses import PosesReport, ensure_posed, faults_of, find_poses
from raykiln.api.verbs import verb
from raykiln.capture.blur import blurred, sharpness
from raykiln.capture.sources import find_capture
from raykiln.data.locate import is_data_set
from raykiln.data.read import read_scene_quietly
from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError, import_extra
from raykiln.geometry import paths
from raykiln.protocols import Method
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import Compute, choose_compute
from raykiln.runtime.faults import device_faults_explained
from raykiln.runtime.stages import Stages
from raykiln.runtime.threads import run_parts, thread_count
from raykiln.settings.build import QUALITIES, BuildSettings
from raykiln.settings.data import DataSettings
from raykiln.settings.poses import PosesSettings
from raykiln.settings.values import values_of
from raykiln.settings.view import ServerSettings, ViewSettings
from raykiln.splats.cleaning import floaters
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.renderer import SplatRenderer
from raykiln.splats.sight import Sight
from raykiln.training.loop import Progress
from raykiln.viewer.browser import announce
from raykiln.viewer.live import LiveView

_WORK = "work"
_POSES = "Finding poses"
_TRAINING = "Training"

# Rough costs, from which the time left is first told.
_POSES_CORE_SECONDS_PER_PHOTO = 0.7
_VIDEO_CORE_SECONDS_PER_PIXEL = 1e-7
_EXPORT_SECONDS = 3
_MESH_SECONDS = 40


@dataclass(frozen=True)
class BuildReport:
    page: Path
    splats: Path
    video: Path | None
    mesh: Path | None
    run: Path
    """For `export`, `render` and `mesh`."""
    registered: int
    total: int
    """How many photos were placed and used, of how many."""
    psnr: float | None
    """On photos that were held out. None if there are too few to spare one."""
    psnr_views: int
    psnr_is_early: bool
    """Whether it was measured half-way, before training went on with those photos too."""
    advice: tuple[str, ...]
    """Each fault of the capture, and then a line on what to shoot differently."""
    seconds: float


@verb(BuildSettings)
def build(source: str | Path, out: str | Path, **options: Any) -> BuildReport:
    """Make a page, a splat file and a video in the folder `out`, of photos, a video or a data set.

    The same call goes on from wherever an earlier one was stopped.
    """
    started = time.monotonic()
    settings = BuildSettings(**options)
    source = Path(source)
    out = Path(out)
    if out.suffix.lower() in (".html", ".ply", ".mp4") or out.is_file():
        raise RaykilnError(f"--out takes a folder for all that build makes, not the file {out}.")
    if settings.mesh:
        import_extra("skimage", "mesh")
    compute = choose_compute(settings.device, settings.backend)
    run = RunFolder(out / _WORK / settings.quality)
    is_posed = is_data_set(source)
    with Stages(_forecast(source, is_posed, settings)) as stages:
        poses = None
        if is_posed:
            ensure_posed(source, run.path, settings)  # only refuses the flags for finding poses
        else:
            with stages.stage(_POSES):
                asked = PosesSettings(**values_of(settings, PosesSettings))
                poses = find_poses(source, out / _WORK / "poses", asked, stages.update)
        with stages.stage(_TRAINING):
            scene, held_out = _train(poses.out if poses else source, run, settings, compute, stages)
        model = _finished_splats(run, settings)
        made = products.Products(model, run, out / _name_of(source), settings, stages)
        page = made.page()
        if settings.view:
            announce(page.resolve().as_uri(), settings.browser)
        splats = made.splats()
        video = made.video()
        mesh = made.mesh() if settings.mesh else None
    poses = poses or _as_poses_report(scene)
    return BuildReport(
        page=page,
        splats=splats,
        video=video,
        mesh=mesh,
        run=run.path,
        registered=poses.registered,
        total=poses.total,
        psnr=held_out.psnr,
        psnr_views=held_out.views,
        psnr_is_early=held_out.is_early,
        advice=(*faults_of(poses), *advice_on(model.scene_info, held_out.psnr)),
        seconds=time.monotonic() - started,
    )


def _name_of(source: Path) -> str:
    """A folder's name or a video's. A data set that is named by a file takes its folder's."""
    source = source.resolve()
    if source.is_file() and is_data_set(source):
        source = source.parent
    return (source.name if source.is_dir() else source.stem).lstrip(".") or "scene"


def _forecast(source: Path, is_posed: bool, settings: BuildSettings) -> dict[str, float]:
    quality = QUALITIES[settings.quality]
    forecast = {}
    if not is_posed:
        capture = find_capture(source) if source.exists() else None
        photos = len(capture.files) if capture and not capture.is_video else settings.frames
        forecast[_POSES] = _POSES_CORE_SECONDS_PER_PHOTO * photos / thread_count()
    video_pixels = quality.video_pixels * quality.video_frames
    forecast[_TRAINING] = quality.train_seconds
    forecast[products.PAGE] = forecast[products.SPLATS] = _EXPORT_SECONDS
    forecast[products.VIDEO] = _VIDEO_CORE_SECONDS_PER_PIXEL * video_pixels / thread_count()
    if settings.mesh:
        forecast[products.MESH] = _MESH_SECONDS
    return forecast


def _train(
    data: Path, run: RunFolder, settings: BuildSettings, compute: Compute, stages: Stages
) -> tuple[Scene, HeldOut]:
    quality = QUALITIES[settings.quality]
    options: dict[str, Any] = {"model": "splat", "holdout": 0, "seconds": quality.train_seconds}
    whole = read_scene_quietly(data, DataSettings(holdout=0, downscale=1))
    # Poses that were just found gain nothing from refining, and a render has one exposure.
    options["refine"] = "exposure" if whole.bounds.unbounded else "none"
    photo = paths.typical([frame.camera for frame in whole.frames])
    options["downscale"] = math.ceil(math.sqrt(photo.width * photo.height / quality.photo_pixels))

    with ExitStack() as stack:

        @functools.cache
        def live_view() -> LiveView:
            """It opens only once there is something to show."""
            serving = ViewSettings(**values_of(settings, ServerSettings))
            return stack.enter_context(LiveView(run.path, serving))

        def show(method: Method, progress: Progress) -> None:
            stages.update(progress.fraction, is_timed=True)
            if settings.view:
                live_view()(method.model, progress)

        stack.enter_context(device_faults_explained("The same command resumes."))
        return train_for_build(data, run, options, compute, [show])


def _finished_splats(run: RunFolder, settings: BuildSettings) -> SplatRenderer:
    """Without floaters, so that the video and the mesh are as clean as the page."""
    model = load_model(run.path, device=settings.device, backend=settings.backend)
    assert isinstance(model, SplatRenderer)
    splats = model.scene.splats.select(~floaters(model, Sight.measure(model)))
    return SplatRenderer(SplatScene(splats, model.scene_info), model.compute)


def _as_poses_report(scene: Scene) -> PosesReport:
    """What finding poses would have told of a data set that came with its own."""
    frames = scene.frames
    photos = [frame for frame in frames if not frame.has_alpha]
    values = run_parts(lambda number: sharpness(photos[number].image), len(photos))
    by_name = {frame.image.name: value for frame, value in zip(photos, values, strict=True)}
    names = tuple(blurred(by_name)) if photos else ()
    return PosesReport(scene.root, len(frames), len(frames), (), 0.0, names)
