"""NeuS (Wang et al. 2021) as a method, on a hash grid and from the shape that a guide found."""

import dataclasses

import torch

from raykiln.geometry.bounds import SHELL, Bounds
from raykiln.methods.job import Job
from raykiln.methods.neus.field import HIDDEN, VIEW_TERMS
from raykiln.methods.neus.first_shape import first_distances, fit_distances
from raykiln.methods.neus.model import NeusModel
from raykiln.methods.neus.recipe import Recipe, budget_scale, choose_recipe
from raykiln.methods.neus.settings import NeusSettings
from raykiln.ops.hashgrid import FEATURES, PLASTIC
from raykiln.protocols import MethodState, Renderer, Volume
from raykiln.runtime.devices import Compute
from raykiln.sampling.rays import RaySampler
from raykiln.sampling.shards import open_ray_sampler
from raykiln.volume.field import Field
from raykiln.volume.method import RayMethod, state_of, with_weights

CONSTANTS = {
    "shell": SHELL,
    "hash_ratio": PLASTIC,
    "features_per_level": FEATURES,
    "hidden": HIDDEN,
    "view_terms": VIEW_TERMS,
}

_MARGIN = 0.04
"""Round a fitted box, in its radii: a ray needs room to come up to the surface."""


def open_sampler(job: Job[NeusSettings]) -> RaySampler:
    return open_ray_sampler(job.scene, job.memory_bytes, job.compute, job.ranks)


def create(job: Job[NeusSettings], sampler: RaySampler, guide: Renderer | None) -> MethodState:
    assert isinstance(guide, Volume)
    bounds = guide.scene_info.bounds
    if not (job.box_is_given or bounds.unbounded):
        bounds = Bounds.around(bounds.centre, bounds.size / 2 + _MARGIN * bounds.radius)
    scene_info = dataclasses.replace(job.scene_info, bounds=bounds)
    scale = budget_scale(job.budget, job.compute, job.ranks.count)
    recipe = choose_recipe(job.settings, scene_info, job.scene.near, scale, job.compute)
    model = NeusModel(recipe, scene_info, job.compute)
    fit_distances(model.field, first_distances(guide, bounds, recipe.first_resolution))
    return state_of(model, {"recipe": recipe.to_json()})


def resume(job: Job[NeusSettings], sampler: RaySampler, state: MethodState) -> RayMethod:
    return RayMethod(load(state, job.compute, None), sampler, state, job.ranks)


def load(state: MethodState, compute: Compute, field: Field | None) -> NeusModel:
    recipe = Recipe.from_json(state.design["recipe"])
    with torch.random.fork_rng(devices=[]):
        return with_weights(NeusModel(recipe, state.scene_info, compute), state)
