"""Chooses a recipe from the budget, the cores and how much the photos show.

Sizes follow one number, the budget's *scale*, which is 1 for half a minute on two CPU cores. The
constants are empirical, from validation views; the comments give the reason for each direction.
"""

import math

from raykiln.methods.job import Job
from raykiln.methods.splat.recipe import COUNT_POWER, Recipe
from raykiln.methods.splat.settings import SplatSettings
from raykiln.ops.splat_records import Rates
from raykiln.runtime.threads import thread_count

_UNIT_CORE_SECONDS = 60
_UNIT_STEPS = 3000
"""Each of these is a scale of 1."""
_CORES_PER_GPU = 60
"""How many CPU cores a card with the Triton kernels counts as."""
_UNIT_SPLATS = 92_000
_FEWEST_SPLATS = 2000
_PIXELS_PER_SPLAT = 20
"""Over all the photos. With more splats than that, they learn the photos and not the scene."""
_FITTED_PER_SPLAT = 0.6
"""Pixels in a step. With fewer, a step would be little cheaper, as each splat has its own cost."""
_FEWEST_FITTED = 16_000
_FITTED_ON_A_GPU = 2**20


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
    cameras = job.scene_info.cameras
    shown_pixels = shown * sum(camera.width * camera.height for camera in cameras)
    most_splats = max(round(shown_pixels / _PIXELS_PER_SPLAT), _FEWEST_SPLATS)
    most_splats = min(most_splats, job.settings.max_splats or most_splats)
    splats = min(max(round(_UNIT_SPLATS * scale**COUNT_POWER), _FEWEST_SPLATS), most_splats)
    step_pixels = max(_FITTED_PER_SPLAT * splats / shown, _FEWEST_FITTED)
    first_rates, last_rates = _rates(scale)
    sh_degree = job.settings.sh_degree
    return Recipe(
        budget=job.budget,
        # Splitting puts splats where they are needed, but a short run has little time for it.
        seeds=round(splats * (0.5 if scale < 0.2 else 0.4)),
        splats=splats,
        most_splats=most_splats,
        seed_thickness=0.3,
        sh_degree=_sh_degree(scale, len(cameras)) if sh_degree is None else sh_degree,
        degree_every=0.05,
        step_pixels=_FITTED_ON_A_GPU if job.compute.backend == "cuda" else step_pixels,
        finish_from=0.92,
        densify_steps=round(min(max(100 * scale**0.5, 60), 300)),
        full_at=0.45,
        densify_until=0.8,
        least_weight=0.4,
        subject_weight=2.0,
        least_pixels=0.05,
        softness=0.1,
        first_rates=first_rates,
        last_rates=last_rates,
        settle_from=0.8,
    )


def _sh_degree(scale: float, photos: int) -> int:
    """Each degree needs more directions to pin it down, and more steps to pay for its cost."""
    by_photos = 1 + (photos >= 25) + (photos >= 75)
    by_budget = 1 + (scale >= 0.2) + (scale >= 0.8)
    return min(by_photos, by_budget)


def _rates(scale: float) -> tuple[Rates, Rates]:
    """At the start and at the end. A short run must move fast; a longer one gains from calm."""
    factor = min(max(scale / 0.25, 0.5), 100) ** -0.25
    first = Rates(
        move_pixels=0.15 * factor,
        move_sigmas=0.04 * factor,
        log_scale=0.065 * factor,
        turn=0.04 * factor,
        opacity_logit=0.15 * factor,
        base_colour=0.025 * factor,
        higher_colour=0.003 * factor,
        opacity_decay=0.0,
        most_log_stretch=math.log(10),
        # A splat is seen by another photo in each step, so old gradients say little.
        beta1=0.6,
        beta2=0.97,
    )
    last = first._replace(
        move_pixels=0.1 * first.move_pixels,
        move_sigmas=0.1 * first.move_sigmas,
        log_scale=0.5 * first.log_scale,
        turn=0.5 * first.turn,
        base_colour=0.3 * first.base_colour,
    )
    return first, last
