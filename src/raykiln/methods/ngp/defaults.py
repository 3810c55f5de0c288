"""Chooses a recipe from the scene's geometry, the budget and the device.

Most sizes follow one number, the budget's *scale*, which is 1 for two minutes on two CPU cores.
Each is a power law: its value at a scale of 1, times the scale to a small power. The constants are
empirical, not derived; what the comments give is the reason for each law's direction.
"""

import math

import numpy as np

from raykiln.geometry.bounds import Bounds
from raykiln.methods.ngp.settings import GridSettings, MarchedSettings, NgpSettings, NgpShSettings
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.runtime.threads import thread_count
from raykiln.sampling.scales import largest_copies, widest_footprint
from raykiln.settings.budget import Budget
from raykiln.volume.recipe import FieldShape, Learning, Marching, Recipe

_UNIT_CORE_SECONDS = 240
_UNIT_CPU_STEPS = 2500
_UNIT_GPU_STEPS = 1000
"""Each of these three is a scale of 1."""
_CORES_PER_GPU = 100
"""How many CPU cores a card with the Triton kernels counts as."""
_LEAST_SCALE = 0.02
_MOST_SCALE = 30
"""The laws are not followed beyond these."""
_DEFAULT_SH_DEGREE = 2


def budget_scale(budget: Budget, compute: Compute, rank_count: int) -> float:
    """How much work a budget buys."""
    if budget.steps is None:
        assert budget.seconds is not None
        cores = _CORES_PER_GPU if compute.backend == "cuda" else thread_count()
        scale = budget.seconds * rank_count * cores / _UNIT_CORE_SECONDS
    elif compute.is_gpu:
        scale = budget.steps / _UNIT_GPU_STEPS
    else:
        # A CPU's batch grows as scale^(1/4), which leaves scale^(3/4) for the number of steps.
        scale = (budget.steps / _UNIT_CPU_STEPS) ** (4 / 3)
    return min(max(scale, _LEAST_SCALE), _MOST_SCALE)


def antialiases(settings: MarchedSettings) -> bool:
    return isinstance(settings, GridSettings) and settings.antialias


def choose_recipe(
    settings: MarchedSettings, scene_info: SceneInfo, near: float, scale: float, compute: Compute
) -> Recipe:
    """A larger budget buys finer detail, larger batches and a lower learning rate."""
    bounds = scene_info.bounds
    distances = [np.linalg.norm(camera.position - bounds.centre) for camera in scene_info.cameras]
    # In local space: how far a typical camera is from the subject, and what a pixel covers there.
    distance = max(float(np.median(distances)) / bounds.radius, 1.0)
    pixel = distance / float(np.median([c.fx for c in largest_copies(scene_info.cameras)]))
    widest = distance * widest_footprint(scene_info.cameras) if antialiases(settings) else 0.0
    return Recipe(
        field=_field_shape(settings, bounds, pixel, widest, scale),
        marching=_marching(bounds, pixel, distance, near / bounds.radius, scale),
        learning=_learning(settings, bounds, distance, scale, compute),
    )


def _field_shape(
    settings: MarchedSettings, bounds: Bounds, pixel: float, widest: float, scale: float
) -> FieldShape:
    # The finest cell is as small as the budget can train (about a thousandth of the box at a scale
    # of 1), but not much smaller than a pixel, since the photos show nothing finer.
    cell = max(0.75 * pixel, 0.0021 * scale**-0.4)
    # The table grows as the root of the budget: a larger one has fewer collisions, but each step
    # has more of it to sweep.
    log2_entries = round(18.6 + math.log2(scale) / 2)
    if isinstance(settings, GridSettings) and settings.log2_entries:
        log2_entries = settings.log2_entries
    sh_degree = None
    sg_lobes = settings.sg_lobes if isinstance(settings, NgpShSettings) else None
    if isinstance(settings, NgpShSettings) and not sg_lobes:
        sh_degree = _DEFAULT_SH_DEGREE if settings.sh_degree is None else settings.sh_degree
    return FieldShape(
        levels=8,
        log2_entries=log2_entries,
        coarsest=16,
        finest=max(round(2 * (1 + bounds.shell) / cell), 32),
        hidden=64,
        trunk_layers=1,
        # A second layer nearly doubles the networks' cost, and pays only in a longer run.
        head_layers=1 if scale < 0.7 else 2,
        sh_degree=sh_degree,
        sg_lobes=sg_lobes,
        appearance=isinstance(settings, NgpSettings) and settings.appearance,
        # Rays cross a lot of empty space before an unbounded scene's subject: start it clearer.
        density_scale=1.0 if bounds.unbounded else 2.0,
        widest_footprint=widest / (2 + 2 * bounds.shell),
    )


def _marching(bounds: Bounds, pixel: float, distance: float, near: float, scale: float) -> Marching:
    # Shorter march steps are sharper, but leave fewer rays in a batch. An unbounded scene's rays
    # are longer, so its steps are too. Steps shorter than a pixel or so add nothing.
    step = max(1.5 * pixel, (0.012 if bounds.unbounded else 0.0055) * scale**-0.15)
    return Marching(
        resolution=128,
        step=step,
        first_step=max(step, 0.05),
        render_share=0.6,
        refined_at=0.5,
        near=near if bounds.unbounded else 0.0,
        # At first, rays skip two thirds of the way to the subject.
        first_near=max(near, 0.65 * distance) if bounds.unbounded else 0.0,
        growth_start=max(distance, 1.5),
        threshold=0.02,
        decay=0.7,
        cull=0.1,
        refresh=0.06,
    )


def _learning(
    settings: MarchedSettings, bounds: Bounds, distance: float, scale: float, compute: Compute
) -> Learning:
    # A short run must move fast, and a longer one gains from less noise.
    rate = min(0.085 * scale**-0.15, 0.12) / (2 if compute.is_gpu else 1)
    rate = settings.learning_rate or rate
    # A GPU takes the paper's batch. A CPU would manage only a few hundred steps of that size.
    batch = 2**18 if compute.is_gpu else round(49152 * scale**0.25)
    return Learning(
        rate=rate,
        network_rate=rate / 6,
        batch=settings.batch_samples or batch,
        backward_share=0.35,
        stop=0.01,
        huber=0.1,
        # With no silhouettes, it is this loss that clears the fog.
        distortion=0.01 if bounds.unbounded else 0.002,
        near_fade=distance / 2 if bounds.unbounded else 0.0,
        steps_per_round=_steps_per_round(settings, scale, compute),
    )


def _steps_per_round(settings: MarchedSettings, scale: float, compute: Compute) -> int:
    """The camera rig takes a step each round, and needs about a hundred of them."""
    if settings.refine == "none" or compute.is_gpu or scale > 0.5:
        return 16
    return 8 if scale > 0.1 else 4
