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
from raykiln.demo_scene import ensure_demo_scene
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
    ensure_demo_scene(data, settings.size)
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
