"""Chooses a recipe from the budget, the cores and how much the photos show."""

import math

from raykiln.methods.job import Job
from raykiln.methods.splat.recipe import Recipe
from raykiln.methods.splat.settings import SplatSettings
from raykiln.ops.splat_records import Rates
from raykiln.runtime.threads import thread_count

_UNIT_CORE_SECONDS = 60
_UNIT_STEPS = 2000
"""Each of these is a budget whose *scale* is 1."""
_CORES_PER_GPU = 60
_UNIT_SPLATS = 100_000
_PIXELS_PER_SPLAT = 40


def budget_scale(job: Job) -> float:
    """How much work the budget buys."""
    if job.budget.steps is not None:
        return job.budget.steps * job.ranks.count / _UNIT_STEPS
    assert job.budget.seconds is not None
    cores = _CORES_PER_GPU if job.compute.backend == "cuda" else thread_count()
    return job.budget.seconds * cores * job.ranks.count / _UNIT_CORE_SECONDS


def choose_recipe(job: Job[SplatSettings], shown_pixels: float) -> Recipe:
    """`shown_pixels` counts those of all the photos that are neither transparent nor masked."""
    scale = budget_scale(job)
    splats = min(_UNIT_SPLATS * scale**0.5, shown_pixels / _PIXELS_PER_SPLAT)
    splats = min(max(round(splats), 2000), job.settings.max_splats or math.inf)
    first = Rates(0.3, 0.02, 0.06, 0.04, 0.16, 0.03, 0.003, 0.0, math.log(10), 0.8, 0.99)
    last = Rates(0.03, 0.002, 0.03, 0.02, 0.16, 0.009, 0.003, 0.0, math.log(10), 0.8, 0.99)
    return Recipe(
        seeds=int(splats) // 2,
        splats=int(splats),
        seed_thickness=0.3,
        sh_degree=2 if job.settings.sh_degree is None else job.settings.sh_degree,
        degree_every=0.05,
        quarter_until=0.0,
        half_until=0.35,
        densify_steps=100,
        full_at=0.55,
        densify_until=0.7,
        least_weight=0.03,
        replaced=0.0,
        least_pixels=0.2,
        softness=0.05,
        first_rates=first,
        last_rates=last,
        settle_from=0.7,
    )
