"""What `train` says at its end."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError
from raykiln.evaluation.held_out import HeldOutScore, score_held_out
from raykiln.runtime.devices import Compute
from raykiln.runtime.progress import warn
from raykiln.training.loop import Trainer

_LARGE_GAP_DB = 8.0
"""Between training and held-out views."""


@dataclass(frozen=True)
class TrainReport:
    run: Path
    steps: int
    train_seconds: float
    """Over the whole run, as are `steps` and `samples_per_second`."""
    startup_seconds: float
    """Loading and compiling, this time."""
    samples_per_second: float
    train_psnr: float
    device: str
    backend: str
    rank: int
    ranks: int
    """Under torchrun: this process's number, and how many trained together."""
    held_out_psnr: float | None = None
    held_out_split: str | None = None
    held_out_views: int = 0
    """A quick score on up to 8 views that were not trained on. Only rank 0 takes it."""
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict, hash=False)
    """The method's own, such as `splats`. Each is an attribute too."""

    def __getattr__(self, name: str) -> float:
        try:
            return vars(self)["figures"][name]
        except KeyError:
            raise AttributeError(f"TrainReport has no attribute {name!r}") from None

    def to_json(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        figures = values.pop("figures")
        return {**values, **figures}


def report_on(
    run: Path, trainer: Trainer, scene: Scene, compute: Compute, startup_seconds: float
) -> TrainReport:
    progress = trainer.progress
    held_out = _held_out_score(trainer, scene) if trainer.ranks.is_leader else None
    if held_out and progress.psnr - held_out.psnr > _LARGE_GAP_DB:
        warn(
            f"The model scores {progress.psnr - held_out.psnr:.0f} dB less on held-out views than "
            f"on its {len(scene.split('train'))} training views, so it will look wrong from new "
            "places. Training for longer will not mend that. Take more photos, closer together; "
            "check the poses with `raykiln inspect DATA`; and keep the exposure and light fixed."
        )
    return TrainReport(
        run=run,
        steps=progress.step,
        train_seconds=progress.seconds,
        startup_seconds=startup_seconds,
        samples_per_second=progress.samples / (progress.seconds - progress.seeding_seconds),
        train_psnr=progress.psnr,
        device=str(compute.device),
        backend=compute.backend,
        rank=trainer.ranks.rank,
        ranks=trainer.ranks.count,
        held_out_psnr=held_out.psnr if held_out else None,
        held_out_split=held_out.split if held_out else None,
        held_out_views=held_out.views if held_out else 0,
        figures=dict(trainer.method.figures()),
    )


def _held_out_score(trainer: Trainer, scene: Scene) -> HeldOutScore | None:
    """The run is saved by now, so a held-out photo that cannot be read does not fail it."""
    try:
        return score_held_out(trainer.method.model, scene, trainer.method.preview_pixels)
    except RaykilnError as error:
        warn(f"There is no held-out score. {error}")
        return None
