"""Chooses a recipe from the scene's geometry, the budget and the device."""

import math
from dataclasses import dataclass

import numpy as np

from raykiln.geometry.bounds import Bounds
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.runtime.threads import thread_count
from raykiln.settings.train import ModelSettings
from raykiln.volume.recipe import FieldShape, Learning, Marching, Recipe


@dataclass(frozen=True)
class Effort:
    """How much a budget buys: 1 is two minutes on two cores."""

    size: float
    on_gpu: bool

    @classmethod
    def of(cls, seconds: float | None, steps: int | None, compute: Compute) -> "Effort":
        on_gpu = compute.device.type != "cpu"
        if seconds is None:
            # A CPU's batch grows as the fourth root of the size, so its steps as the rest.
            return cls((steps or 0) / 1000 if on_gpu else ((steps or 0) / 2500) ** (4 / 3), on_gpu)
        cores = 100 if compute.backend == "cuda" else thread_count()
        return cls(seconds * cores / 240, on_gpu)


def choose_recipe(
    settings: ModelSettings, scene_info: SceneInfo, near: float, effort: Effort
) -> Recipe:
    """A larger budget buys finer detail, larger batches and gentler steps."""
    bounds, size = scene_info.bounds, min(max(effort.size, 0.02), 30)
    distances = [np.linalg.norm(camera.position - bounds.centre) for camera in scene_info.cameras]
    distance = max(float(np.median(distances)) / bounds.radius, 1.0)
    pixel = distance / float(np.median([camera.fx for camera in scene_info.cameras]))
    return Recipe(
        _field_shape(settings, bounds, pixel, size),
        _marching(bounds, pixel, distance, near / bounds.radius, size),
        _learning(settings, bounds, distance, size, effort.on_gpu),
    )


def _field_shape(settings: ModelSettings, bounds: Bounds, pixel: float, size: float) -> FieldShape:
    """`pixel` is what one covers at the subject, in local space."""
    cell = max(0.75 * pixel, 0.0021 * size**-0.4)
    sh_degree = 2 if settings.sh_degree is None else settings.sh_degree
    return FieldShape(
        levels=8,
        log2_entries=settings.log2_entries or round(18.6 + math.log2(size) / 2),
        coarsest=16,
        finest=max(round(2 * (1 + bounds.shell) / cell), 32),
        hidden=64,
        trunk_layers=1,
        head_layers=1 if size < 0.7 else 2,
        sh_degree=sh_degree if settings.model == "ngp-sh" else None,
        appearance=settings.appearance,
        # Rays cross a lot of empty space before an unbounded scene's subject: start it clearer.
        density_scale=1.0 if bounds.unbounded else 2.0,
    )


def _marching(bounds: Bounds, pixel: float, distance: float, near: float, size: float) -> Marching:
    step = max(1.5 * pixel, (0.012 if bounds.unbounded else 0.0055) * size**-0.15)
    return Marching(
        resolution=128,
        step=step,
        first_step=max(step, 0.05),
        render_share=0.6,
        refined_at=0.5,
        near=near if bounds.unbounded else 0.0,
        first_near=max(near, 0.65 * distance) if bounds.unbounded else 0.0,
        growth_start=max(distance, 1.5),
        threshold=0.02,
        decay=0.7,
        cull=0.1,
        refresh=0.06,
    )


def _learning(
    settings: ModelSettings, bounds: Bounds, distance: float, size: float, on_gpu: bool
) -> Learning:
    rate = settings.learning_rate or min(0.085 * size**-0.15, 0.12) / (2 if on_gpu else 1)
    batch = 2**18 if on_gpu else round(49152 * size**0.25)
    return Learning(
        rate=rate,
        network_rate=rate / 6,
        batch=settings.batch_samples or batch,
        backward_share=0.35,
        stop=0.01,
        huber=0.1,
        distortion=0.01 if bounds.unbounded else 0.002,
        near_fade=distance / 2 if bounds.unbounded else 0.0,
    )
