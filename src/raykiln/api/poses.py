"""Photos or a video to a COLMAP data set."""

import dataclasses
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.capture.child import require_pycolmap, run_job
from raykiln.capture.job import Job
from raykiln.capture.sources import Capture, find_capture, gather_images
from raykiln.data.formats.colmap_files import read_images
from raykiln.data.formats.finder import Finder, list_folder
from raykiln.data.read import formats_in
from raykiln.errors import RaykilnError
from raykiln.runs.files import read_json, write_json
from raykiln.runs.folder import RunFolder
from raykiln.runtime.progress import note, warn
from raykiln.runtime.threads import thread_count
from raykiln.settings.poses import MAX_PHOTOS, MIN_PHOTOS, PosesSettings

_FORMAT_VERSION = 1
_RECORD = "poses.json"
"""Marks a folder as made here. It lists the images left out once the model is complete."""
_ENOUGH = 0.8
_ADVICE = (
    "Walk round a still, textured subject in small steps, so that each sharp photo shares most of "
    "its view with the next. Turning on the spot gives no depth. `raykiln poses` may place more "
    "with --thorough, with more --frames of a video, or with --lens fisheye for an action camera."
)


@dataclass(frozen=True)
class PosesReport:
    out: Path
    """The data set."""
    registered: int
    total: int
    left_out: tuple[str, ...]
    """The images that could not be placed."""
    seconds: float


def poses(source: str | Path, out: str | Path, **options: Any) -> PosesReport:
    """Find the cameras of a folder of photos or a video, and write a COLMAP data set to `out`.

    `options` are the fields of PosesSettings. A finished result of the same call is reused.
    """
    start, settings, source, out = (
        time.monotonic(),
        PosesSettings(**options),
        Path(source),
        Path(out),
    )
    capture = _require_capture(source)
    request = {"files": capture.fingerprint(), "settings": dataclasses.asdict(settings)}
    record = _read_record(out)
    if not (_is_finished(record, out) and record.get("request") == request):
        require_pycolmap()
        _clear(out, capture, record)
        record = {"format_version": _FORMAT_VERSION, "request": request}
        record["made_images"] = not capture.is_in(out / "images")
        write_json(out / _RECORD, record)
        record |= _reconstruct(capture, source, out, settings)
        write_json(out / _RECORD, record)
    total, left_out = record["total"], tuple(record["left_out"])
    if left_out:
        listed = ", ".join(left_out[:10]) + (", ..." if len(left_out) > 10 else "")
        advice = f"\n{_ADVICE}" if total - len(left_out) < _ENOUGH * total else ""
        warn(f"{len(left_out)} of {total} images could not be placed: {listed}{advice}")
    return PosesReport(out, total - len(left_out), total, left_out, time.monotonic() - start)


def ensure_posed(data: Path, run_folder: Path) -> Path:
    """`data`, unless it is bare photos or a video: then a data set made of it inside the run."""
    capture = None if data.is_dir() and formats_in(Finder(data)) else find_capture(data)
    if capture is None:
        return data
    out = run_folder / "poses"
    record = _read_record(out)
    if _is_finished(record, out) and record["request"]["files"] == capture.fingerprint():
        return out
    if RunFolder(run_folder).checkpoint.exists():
        raise RaykilnError(
            f"{run_folder} was trained on other images than those now in {data}, or has lost its "
            "poses. New poses would not fit its model: give another --out."
        )
    note(f"{data} has no camera poses, so they are found first, in {out}.")
    report = poses(data, out)
    note(f"Placed {report.registered} of {report.total} images in {report.seconds:.0f} s.")
    return out


def _require_capture(source: Path) -> Capture:
    if not source.exists():
        raise RaykilnError(f"{source} does not exist.")
    capture = find_capture(source)
    if capture is None:
        raise RaykilnError(f"{source} is neither a video nor a folder of photos.")
    if not capture.is_video:
        _require_count(len(capture.files), source)
    return capture


def _require_count(images: int, source: Path) -> None:
    if not MIN_PHOTOS <= images <= MAX_PHOTOS:
        raise RaykilnError(
            f"Finding poses takes {MIN_PHOTOS} to {MAX_PHOTOS} images, and {source} has {images}."
        )


def _read_record(out: Path) -> dict[str, Any]:
    """Empty if the folder was not made here."""
    record = read_json(out / _RECORD) if (out / _RECORD).is_file() else None
    if not isinstance(record, dict) or not {"format_version", "request"} <= record.keys():
        return {}
    if record["format_version"] != _FORMAT_VERSION:
        raise RaykilnError(f"{out / _RECORD} is from another version of raykiln. Give a new --out.")
    return record


def _is_finished(record: dict[str, Any], out: Path) -> bool:
    return "left_out" in record and all((out / name).is_dir() for name in ("images", "sparse/0"))


def _clear(out: Path, capture: Capture, record: dict[str, Any]) -> None:
    """Remove an earlier result, and never anything of the user's."""
    in_place = capture.is_in(out / "images")
    ours = {"sparse", _RECORD} if record else set()
    if in_place or record.get("made_images"):
        ours.add("images")
    for path in list_folder(out):
        if path.name in {"images", "sparse", _RECORD} - ours:
            raise RaykilnError(f"{path} is in the way. Give an --out that is new or empty.")
    for name in ("sparse",) if in_place else ("sparse", "images"):
        if (out / name).exists():
            shutil.rmtree(out / name)


def _reconstruct(
    capture: Capture, source: Path, out: Path, settings: PosesSettings
) -> dict[str, Any]:
    cameras = gather_images(capture, out / "images", settings.frames)
    names = sorted(name for group in cameras for name in group)
    _require_count(len(names), source)
    scratch = out / ".poses.partial"
    model = scratch / "sparse" / "0"
    shutil.rmtree(scratch, ignore_errors=True)
    model.mkdir(parents=True)
    try:
        job = Job(
            images=str(out / "images"),
            cameras=cameras,
            model=str(model),
            scratch=str(scratch),
            fisheye=settings.lens == "fisheye",
            thorough=settings.thorough,
            threads=thread_count(),
        )
        run_job(job, out / "colmap.log")
        listed = read_images(model / "images.bin") if (model / "images.bin").exists() else []
        placed = {image.name for image in listed}
        if len(placed) < MIN_PHOTOS:
            raise RaykilnError(
                f"{len(placed)} of the {len(names)} images of {source} could be placed. {_ADVICE}"
            )
        model.parent.replace(out / "sparse")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return {"total": len(names), "left_out": [name for name in names if name not in placed]}
