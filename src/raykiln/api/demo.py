"""The whole pipeline on a scene that is made on the spot."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.bake import bake
from raykiln.api.compress import compress
from raykiln.api.evaluate import evaluate
from raykiln.api.train import train
from raykiln.api.tune import tune
from raykiln.api.verbs import verb
from raykiln.demo_scene import is_demo_scene, write_demo_scene
from raykiln.errors import RaykilnError
from raykiln.runtime.progress import note
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.demo import DemoSettings
from raykiln.settings.values import values_of

_TUNING_FRACTION = 0.25
"""Of the training time."""


@dataclass(frozen=True)
class DemoReport:
    run: Path
    psnr: float
    pictures: Path
    octree: Path
    octree_psnr: float


@verb(DemoSettings)
def demo(out: str | Path = "raykiln-demo", **options: Any) -> DemoReport:
    """Ray trace a data set into `out`, train on it, and bake, tune and compress an octree."""
    settings = DemoSettings(**options)
    out = Path(out)
    compute = values_of(settings, ComputeSettings)
    data = out / "data"
    run = out / "run"
    tree = out / "orrery.npz"
    _ensure_scene(data, settings.size)
    note(f"Training into {run}")
    train(data, run, seconds=settings.seconds, **compute)
    scores = evaluate(run, **compute)
    note(f"{scores.psnr:.1f} dB on {scores.views} test views. The pictures are in {scores.out}")
    note(f"Baking, tuning and compressing an octree into {tree}")
    with tempfile.TemporaryDirectory() as scratch:  # the last demo's octree stays until the end
        draft = Path(scratch) / tree.name
        bake(run, draft, **compute)
        tune(draft, draft, seconds=settings.seconds * _TUNING_FRACTION, **compute)
        compress(draft, tree, **compute)
    assert scores.out
    return DemoReport(run, scores.psnr, scores.out, tree, evaluate(tree, **compute).psnr)


def _ensure_scene(folder: Path, size: int) -> None:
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
