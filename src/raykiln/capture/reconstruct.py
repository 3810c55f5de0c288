"""The stages from a capture to a posed folder. Each keeps its result, so a rerun skips it."""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path

from raykiln.capture.child import require_pycolmap, run_job
from raykiln.capture.gather import Gathered, Targets, gather
from raykiln.capture.job import Job
from raykiln.capture.posed_folder import LOG, MODEL, PosedFolder, Record
from raykiln.capture.progress import Listener
from raykiln.capture.sources import Capture
from raykiln.data.formats.colmap_files import read_images
from raykiln.errors import RaykilnError
from raykiln.runs.files import read_json, write_json
from raykiln.runtime.threads import thread_count
from raykiln.settings.poses import MAX_PHOTOS, MIN_PHOTOS, PosesSettings

ADVICE = (
    "Walk round a still, textured subject in small steps, so that each sharp photo shares most of "
    "its view with the next. Turning on the spot gives no depth. `raykiln poses` may place more "
    "with --thorough, with more --frames of a video, or with --lens fisheye for an action camera."
)


def request_of(capture: Capture, settings: PosesSettings) -> Record:
    """All that the result depends on."""
    request = {"files": capture.fingerprint(), "settings": dataclasses.asdict(settings)}
    return request | {"masks": capture.mask_fingerprint()} if capture.masks else request


def reconstruct(
    capture: Capture, source: Path, out: PosedFolder, settings: PosesSettings, progress: Listener
) -> None:
    require_pycolmap()
    if not capture.is_video:
        _require_count(len(capture.files), source)
    request = request_of(capture, settings)
    in_place = capture.is_in(out.images)
    targets = Targets(
        images=out.images if in_place else out.staged / "images",
        masks=None if in_place else out.staged / "masks",
        feature_masks=out.scratch / "feature-masks",
    )

    def gather_images() -> Record:
        shutil.rmtree(out.staged, ignore_errors=True)
        gathered = gather(capture, targets, settings.frames, progress)
        _require_count(sum(map(len, gathered.cameras)), source)
        out.require_room(out.staged_digests(), capture)
        return dataclasses.asdict(gathered)

    def place() -> Record:
        gathered = Gathered(**_stage(out.scratch / "gathered.json", gather_images))
        job = Job(
            images=str(targets.images),
            cameras=gathered.cameras,
            masks=str(targets.feature_masks),
            model=str(out.staged / MODEL),
            scratch=str(out.scratch),
            fisheye=settings.lens == "fisheye",
            thorough=settings.thorough,
            threads=thread_count(),
        )
        left_out = _run(job, source, progress, masked=bool(capture.masks))
        shutil.copyfile(out.scratch / LOG, out.staged / LOG)
        return {
            "request": request,
            "made_images": not in_place,
            "total": len(job.names),
            "left_out": left_out,
            "blurred": gathered.blurred,
            "written": out.staged_digests(),
        }

    with out.working_on(request | {"in_place": in_place}):
        out.publish(_stage(out.scratch / "placed.json", place), capture)


def _stage(kept: Path, work: Callable[[], Record]) -> Record:
    if not kept.exists():
        write_json(kept, work())
    return read_json(kept)


def _run(job: Job, source: Path, progress: Listener, masked: bool) -> list[str]:
    """Returns the names of the images that were left out."""
    listing = Path(job.model) / "images.bin"
    if not listing.exists():
        run_job(job, Path(job.scratch) / LOG, progress)
    placed = {image.name for image in read_images(listing)} if listing.exists() else set()
    if len(placed) < MIN_PHOTOS:
        masks = " Only what their masks leave white was used." if masked else ""
        raise RaykilnError(
            f"{len(placed)} of the {len(job.names)} images of {source} could be placed.{masks} "
            f"{ADVICE}"
        )
    return [name for name in job.names if name not in placed]


def _require_count(images: int, source: Path) -> None:
    if not MIN_PHOTOS <= images <= MAX_PHOTOS:
        raise RaykilnError(
            f"Finding poses takes {MIN_PHOTOS} to {MAX_PHOTOS} images, and {source} has {images}."
        )
