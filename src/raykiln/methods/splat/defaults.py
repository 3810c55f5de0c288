"""Chooses a recipe from the budget, the cores and how much the photos show."""

import math

from raykiln.methods.job import Job
from raykiln.methods.splat.recipe import COUNT_POWER, Recipe
from raykiln.methods.splat.settings import SplatSettings
from raykiln.ops.splat_records import Rates
from raykiln.runtime.threads import thread_count

_UNIT_CORE_SECONDS = 60
_UNIT_STEPS = 2000
"""Each of these is a budget whose *scale* is 1."""
_CORES_PER_GPU = 60
_UNIT_SPLATS = 100_000
_FEWEST_SPLATS = 2000
_PIXELS_PER_SPLAT = 20
_STEP_PIXELS_PER_SPLAT = 0.6
_FEWEST_PIXELS = 16_000
_GPU_PIXELS = 2**20


def budget_scale(job: Job) -> float:
    """How much work the budget buys."""
    if job.budget.steps is not None:
        return job.budget.steps * job.ranks.count / _UNIT_STEPS
    assert job.budget.seconds is not None
    cores = _CORES_PER_GPU if job.compute.backend == "cuda" else thread_count()
    return job.budget.seconds * cores * job.ranks.count / _UNIT_CORE_SECONDS


def choose_recipe(job: Job[SplatSettings], shown: float) -> Recipe:
    """`shown` is the fraction of the photos' pixels that are neither transparent nor masked."""
    scale = budget_scale(job)
    shown_pixels = shown * sum(camera.width * camera.height for camera in job.scene_info.cameras)
    most_splats = max(round(shown_pixels / _PIXELS_PER_SPLAT), _FEWEST_SPLATS)
    most_splats = min(most_splats, job.settings.max_splats or most_splats)
    splats = min(max(round(_UNIT_SPLATS * scale**COUNT_POWER), _FEWEST_SPLATS), most_splats)
    first = Rates(0.15, 0.04, 0.06, 0.04, 0.16, 0.03, 0.003, 0.0, math.log(10), 0.6, 0.97)
    last = Rates(0.015, 0.004, 0.03, 0.02, 0.16, 0.009, 0.003, 0.0, math.log(10), 0.6, 0.97)
    return Recipe(
        budget=job.budget,
        seeds=splats // 2,
        splats=splats,
        most_splats=most_splats,
        seed_thickness=0.3,
        sh_degree=2 if job.settings.sh_degree is None else job.settings.sh_degree,
        degree_every=0.05,
        step_pixels=_GPU_PIXELS
        if job.compute.backend == "cuda"
        else max(_STEP_PIXELS_PER_SPLAT * splats / shown, _FEWEST_PIXELS),
        finish_from=0.92,
        densify_steps=100,
        full_at=0.45,
        densify_until=0.8,
        least_weight=0.2,
        subject_weight=3.0,
        least_pixels=0.2,
        softness=0.05,
        first_rates=first,
        last_rates=last,
        settle_from=0.7,
    )
