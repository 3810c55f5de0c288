"""A run's settings in a form that people read: its settings.json, and `raykiln inspect RUN`."""

import dataclasses
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.errors import RaykilnError
from raykiln.methods.options import option_defaults
from raykiln.runs.files import read_json, write_json
from raykiln.runs.folder import RunFolder
from raykiln.settings.values import flags_for
from raykiln.training.saved import SavedRun

FORMAT_VERSION = 1
_KIND = "raykiln run"


@dataclass(frozen=True)
class RunReport:
    run: Path
    model: str
    own_field: str | None
    """The class of a user's field."""
    data: str | None
    views: int
    """How many it was trained on."""
    command: str
    """Trains the same again, given another `--out`."""
    settings: dict[str, Any]
    """Every option that the run remembers, defaults included, and its budget."""
    design: dict[str, Any]
    """The sizes and rates that the method chose for itself. Each method has its own keys."""
    steps: int
    train_seconds: float
    finished: bool
    train_psnr: float


def describe_run(saved: SavedRun) -> RunReport:
    run = saved.path.parent
    scene_info = saved.state.scene_info
    settings = {**saved.definition.options(), **dataclasses.asdict(saved.budget)}
    flags = flags_for(settings, option_defaults())
    return RunReport(
        run=run,
        model=saved.definition.kind,
        own_field=saved.definition.own_field,
        data=scene_info.data,
        views=len(scene_info.cameras),
        command=shlex.join(["raykiln", "train", str(scene_info.data), "--out", str(run), *flags]),
        settings=settings,
        design=saved.state.design,
        steps=saved.progress.step,
        train_seconds=saved.progress.seconds,
        finished=saved.progress.fraction >= 1,
        train_psnr=saved.progress.psnr,
    )


def write_record(folder: RunFolder, saved: SavedRun) -> None:
    """Nothing reads this file back: the checkpoint holds all that is in it."""
    record = dataclasses.asdict(describe_run(saved))
    del record["run"]
    header = {"kind": _KIND, "format_version": FORMAT_VERSION}
    write_json(folder.settings, header | record, own=_is_record(folder.settings))


def _is_record(path: Path) -> bool:
    with suppress(RaykilnError):
        content = read_json(path)
        return isinstance(content, dict) and content.get("kind") == _KIND
    return False
