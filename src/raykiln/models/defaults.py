"""Chooses a recipe from the scene's geometry, the budget and the device."""

from dataclasses import dataclass

import numpy as np

from raykiln.models.recipe import FieldShape, Learning, Marching, Recipe
from raykiln.models.renderer import Staging
from raykiln.runtime.devices import Compute
from raykiln.runtime.threads import thread_count
from raykiln.settings.train import ModelSettings


@dataclass(frozen=True)
class Effort:
    """How much a budget buys: 1 is two minutes on two cores."""

    size: float
    on_gpu: bool

    @classmethod
    def of(cls, seconds: float | None, steps: int | None, compute: Compute) -> "Effort":
        on_gpu = compute.device.type != "cpu"
        if seconds is None:
            return cls((steps or 0) / (1000 if on_gpu else 10_000), on_gpu)
        cores = 100 if compute.backend == "cuda" else thread_count()
        return cls(seconds * cores / 240, on_gpu)


def choose_recipe(settings: ModelSettings, staging: Staging, near: float, effort: Effort) -> Recipe:
    bounds = staging.bounds
    unbounded = bounds.unbounded
    distances = np.array([np.linalg.norm(c.position - bounds.centre) for c in staging.cameras])
    distance = max(float(np.median(distances)) / bounds.radius, 1.0)
    pixel = distance / float(np.median([camera.fx for camera in staging.cameras]))
    side = 2 * (1 + bounds.shell)
    rate = settings.learning_rate or 0.02
    batch = settings.batch_samples or 24576
    sh_degree = 2 if settings.sh_degree is None else settings.sh_degree
    return Recipe(
        FieldShape(
            levels=8,
            log2_entries=settings.log2_entries or 17,
            coarsest=16,
            finest=int(np.clip(1.2 * side / pixel, 32, 8192)),
            hidden=64,
            trunk_layers=1,
            head_layers=1,
            sh_degree=sh_degree if settings.model == "ngp-sh" else None,
            appearance=settings.appearance,
            density_scale=1.0 if unbounded else 8.0,
        ),
        Marching(
            resolution=128,
            step=max(2.5 * pixel, 0.007),
            first_step=max(2.5 * pixel, 0.03 if unbounded else 0.02),
            refined_at=0.5,
            near=near / bounds.radius if unbounded else 0.0,
            growth_start=max(distance, 1.5),
            threshold=0.03,
            decay=0.7,
            cull=0.1,
            refresh=0.15,
        ),
        Learning(
            rate=rate,
            network_rate=rate / 2,
            first_batch=batch,
            batch=batch,
            backward_share=0.35,
            stop=0.01,
            huber=0.1,
            distortion=0.002 if unbounded else 0.0,
            near_fade=distance / 2 if unbounded else 0.0,
        ),
    )
