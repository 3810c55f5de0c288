"""Photos or a video to a COLMAP data set."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.verbs import verb
from raykiln.capture.gather import blurred_images
from raykiln.capture.posed_folder import PosedFolder
from raykiln.capture.progress import Listener, OverallProgress
from raykiln.capture.reconstruct import ADVICE, reconstruct, request_of
from raykiln.capture.sources import Capture, find_capture
from raykiln.data.formats.finder import list_images
from raykiln.data.locate import is_data_set
from raykiln.data.masks import without_masks
from raykiln.errors import RaykilnError
from raykiln.images import is_image, unusable_reason
from raykiln.runs.folder import RunFolder
from raykiln.runtime.progress import Bar, note, warn
from raykiln.settings.poses import PosesSettings
from raykiln.settings.values import flag, values_of

_ENOUGH_PLACED = 0.8
_NAMES_SHOWN = 10
_BLUR_ADVICE = "Stand still for each photo, or move more slowly, and add light."
_GAP_ADVICE = "To have them used, take more photos between them and their neighbours."


@dataclass(frozen=True)
class PosesReport:
    out: Path
    """The data set."""
    registered: int
    total: int
    left_out: tuple[str, ...]
    """The images that could not be placed."""
    seconds: float
    blurred: tuple[str, ...] = ()
    """The images that are much less sharp than the rest, whether or not they were placed."""


@verb(PosesSettings)
def poses(source: str | Path, out: str | Path, **options: Any) -> PosesReport:
    """Find the cameras of a folder of photos or a video, and write a COLMAP data set to `out`.

    `options` are the fields of PosesSettings. A finished result of the same call is reused, and
    one that was stopped goes on from its last finished stage.
    """
    settings = PosesSettings(**options)
    with Bar("Finding poses") as bar:
        report = find_poses(Path(source), Path(out), settings, bar.update)
    for fault in faults_of(report):
        warn(fault)
    return report


def find_poses(source: Path, out: Path, settings: PosesSettings, progress: Listener) -> PosesReport:
    """`poses`, for a caller with a display of its own. `progress` may be called from any thread."""
    start = time.monotonic()
    folder = PosedFolder(out)
    capture = _require_capture(source)
    for message in capture.notes:
        warn(message)
    if folder.finished_request() != request_of(capture, settings):
        reconstruct(capture, source, folder, settings, OverallProgress(progress))
    record = folder.record()
    if "blurred" not in record:  # from the first release
        names = [image.name for image in list_images(folder.images)]
        record["blurred"] = blurred_images(folder.images, names)
    return PosesReport(
        out=folder.path,
        registered=record["total"] - len(record["left_out"]),
        total=record["total"],
        left_out=tuple(record["left_out"]),
        seconds=time.monotonic() - start,
        blurred=tuple(record["blurred"]),
    )


def faults_of(report: PosesReport) -> list[str]:
    """What was wrong with the capture, each with what to shoot differently."""
    faults = []
    if report.blurred:
        count = f"{len(report.blurred)} of {report.total}"
        faults.append(f"{count} images are blurred: {_some(report.blurred)}\n{_BLUR_ADVICE}")
    if report.left_out:
        count = f"{len(report.left_out)} of {report.total}"
        advice = ADVICE if report.registered < _ENOUGH_PLACED * report.total else _GAP_ADVICE
        faults.append(f"{count} images could not be placed: {_some(report.left_out)}\n{advice}")
    return faults


def ensure_posed(data: Path, run_folder: Path, settings: PosesSettings | None = None) -> Path:
    """`data`, unless it is bare photos or a video: then a data set made of it inside the run."""
    options = values_of(settings or PosesSettings(), PosesSettings)
    defaults = dataclasses.asdict(PosesSettings())
    given = {name: value for name, value in options.items() if value != defaults[name]}
    capture = None if is_data_set(data) else find_capture(data)
    if capture is None:
        if given:
            flags = " and ".join(map(flag, given))
            raise RaykilnError(f"Leave out {flags}: {data} is not bare photos or a video.")
        return data
    folder = PosedFolder(run_folder / "poses")
    finished = folder.finished_request()
    same_images = finished is not None and _same_images(finished["files"], capture)
    trained = RunFolder(run_folder).checkpoint.exists()
    if finished and same_images:
        same_masks = finished.get("masks", {}) == capture.mask_fingerprint()
        if given.items() <= finished["settings"].items() and (same_masks or trained):
            return folder.path
    if trained:
        cause = f"other images than those now in {data}, or has lost its poses"
        if same_images:
            cause = f"poses that were found with another {' or '.join(map(flag, given))}"
        raise RaykilnError(
            f"{run_folder} was trained on {cause}. "
            "New poses would not fit its model: give another --out."
        )
    note(f"{data} has no camera poses, so they are found first, in {folder.path}.")
    report = poses(data, folder.path, **options)
    note(f"Placed {report.registered} of {report.total} images in {report.seconds:.0f} s.")
    return folder.path


def _same_images(sizes: dict[str, int], capture: Capture) -> bool:
    """The first release took masks that lay among the photos for photos."""
    names = (path.as_posix() for path in without_masks([Path(name) for name in sizes]))
    return {name: sizes[name] for name in names} == capture.fingerprint()


def _require_capture(source: Path) -> Capture:
    if not source.exists():
        raise RaykilnError(unusable_reason(source) or f"{source} does not exist.")
    if capture := find_capture(source):
        return capture
    advice = ""
    if source.is_file() and is_image(source):
        advice = " It is one photo: give the folder that holds them all."
    elif source.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        advice = " It is an archive: unpack it first."
    elif source.is_file():
        advice = " If it is a video, convert it to MP4."
    reason = unusable_reason(source)
    raise RaykilnError(reason or f"{source} is neither a video nor a folder of photos.{advice}")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
