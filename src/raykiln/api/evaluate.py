"""Score a run, an octree or a splat file against a data set's views."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.load import load, scene_of
from raykiln.api.verbs import verb
from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError
from raykiln.evaluation.lpips import load_lpips
from raykiln.evaluation.protocol import PROTOCOL, ViewScore, score_views
from raykiln.geometry.bounds import Vector
from raykiln.protocols import WHITE, Renderer
from raykiln.runs.files import write_json
from raykiln.runtime.devices import choose_compute
from raykiln.settings.eval import EvalSettings

FORMAT_VERSION = 1
_BACKGROUNDS = {"white": WHITE, "black": (0.0, 0.0, 0.0)}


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
    model: Path | None = None
    """None for a model that was already loaded."""
    step: int | None = None
    """Of the checkpoint that was scored. None for an octree or a splat file."""
    lpips: float | None = None
    """None unless it was asked for. Lower is better."""
    psnr_aligned: float | None = None
    """None unless it was asked for. It used the photos, to fit each one's camera and exposure."""


@verb(EvalSettings)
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
    settings = EvalSettings(**options)
    folder = Path(out) if out else None
    path = None
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        model = load(path, device=settings.device, backend=settings.backend)
        folder = folder or _default_folder(path, settings)

    scene = scene_of(model.scene_info, Path(data) if data else None, settings.downscale)
    frames = scene.split(settings.split)
    if not frames:
        others = " or ".join(sorted({frame.split for frame in scene.frames}))
        raise RaykilnError(f"{scene.root} has no {settings.split} views. Try --split {others}.")
    background = _background(scene, settings.background)
    lpips = None
    if settings.lpips:
        lpips = load_lpips(choose_compute(settings.device, settings.backend).device)
    scores = score_views(model, frames, folder, background, lpips, settings.align)
    report = EvalReport(
        psnr=scores.psnr,
        ssim=scores.ssim,
        views=len(scores.views),
        seconds_per_frame=scores.seconds_per_frame,
        background=_colour_name(background),
        split=settings.split,
        data=scene.root,
        protocol=dict(PROTOCOL),
        per_view=scores.views,
        out=folder,
        model=path,
        step=getattr(model, "trained_steps", None),
        lpips=scores.lpips,
        psnr_aligned=scores.psnr_aligned,
    )
    if folder:
        paths = {"data": str(scene.root), "out": str(folder), "model": path and str(path)}
        record = dataclasses.asdict(report) | paths
        write_json(folder / "scores.json", {"format_version": FORMAT_VERSION, **record})
    return report


def _background(scene: Scene, choice: str) -> Vector:
    if choice == "auto":
        return scene.background or WHITE
    if scene.background and _colour_name(scene.background) != choice:
        raise RaykilnError(
            f"The photos of {scene.root} have no transparency to fill with {choice}: their own "
            f"backdrop is {_colour_name(scene.background)}. Leave --background out."
        )
    return _BACKGROUNDS[choice]


def _colour_name(colour: Vector) -> str:
    code = "#" + bytes(round(255 * value) for value in colour).hex()
    return {"#ffffff": "white", "#000000": "black"}.get(code, code)


def _default_folder(model: Path, settings: EvalSettings) -> Path:
    home = model / "eval" if model.is_dir() else model.with_name(f"{model.stem}-eval")
    size = f"-downscale-{settings.downscale:g}" if settings.downscale else ""
    background = "" if settings.background == "auto" else f"-on-{settings.background}"
    return home / f"{settings.split}{size}{background}"
