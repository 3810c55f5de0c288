"""Score a run or an octree against a data set's views."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.load import load, scene_of
from raykiln.errors import RaykilnError
from raykiln.evaluation.protocol import PROTOCOL, ViewScore, score_views
from raykiln.protocols import WHITE, Renderer
from raykiln.runs.files import write_json
from raykiln.settings.eval import EvalSettings

FORMAT_VERSION = 1
_COLOUR_NAMES = {WHITE: "white", (0.0, 0.0, 0.0): "black"}


@dataclass(frozen=True)
class EvalReport:
    psnr: float
    ssim: float
    views: int
    seconds_per_frame: float
    background: str
    """What transparent pixels were composited on: "white", "black" or "#rrggbb"."""
    split: str
    data: Path
    protocol: dict[str, str]
    per_view: tuple[ViewScore, ...]
    out: Path | None
    """The folder of scores.json and the pictures."""


def evaluate(
    model: str | Path | Renderer,
    data: str | Path | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> EvalReport:
    """Score `model` on `data`, which is by default the data set that it was trained on.

    Scores and pictures go to `out`: by default RUN/eval/SPLIT, or TREE-eval/SPLIT beside TREE.npz,
    or nowhere for a model that is already loaded. `options` are the fields of EvalSettings.
    """
    settings, folder = EvalSettings(**options), Path(out) if out else None
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        model = load(path, device=settings.device, backend=settings.backend)
        home = path / "eval" if path.is_dir() else path.with_name(f"{path.stem}-eval")
        folder = folder or home / settings.split

    scene = scene_of(model.scene_info, Path(data) if data else None)
    frames = scene.split(settings.split)
    if not frames:
        others = " or ".join(sorted({frame.split for frame in scene.frames}))
        raise RaykilnError(f"{scene.root} has no {settings.split} views. Try --split {others}.")
    background = scene.background or WHITE
    code = "#" + bytes(round(255 * value) for value in background).hex()
    scores = score_views(model, frames, folder, background)
    report = EvalReport(
        psnr=scores.psnr,
        ssim=scores.ssim,
        views=len(scores.views),
        seconds_per_frame=scores.seconds_per_frame,
        background=_COLOUR_NAMES.get(background, code),
        split=settings.split,
        data=scene.root,
        protocol=dict(PROTOCOL),
        per_view=scores.views,
        out=folder,
    )
    if folder:
        record = {**dataclasses.asdict(report), "data": str(scene.root), "out": str(folder)}
        write_json(folder / "scores.json", {"format_version": FORMAT_VERSION, **record})
    return report
