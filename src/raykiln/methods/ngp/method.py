"""Instant-NGP (Müller et al. 2022) as a method. A user's own field is marched in the same way."""

import dataclasses

import torch
from torch import Tensor

from raykiln.geometry.bounds import SHELL
from raykiln.methods.job import Job
from raykiln.methods.ngp.defaults import antialiases, budget_scale, choose_recipe
from raykiln.methods.ngp.field import CODE_WIDTH, new_field
from raykiln.methods.ngp.model import GridModel
from raykiln.methods.ngp.settings import MarchedSettings
from raykiln.ops.fused import HEAD_FEATURES, HEAD_TERMS, MAX_LOG_DENSITY
from raykiln.ops.hashgrid import FEATURES, PLASTIC
from raykiln.ops.march import BRICK
from raykiln.protocols import MethodState, Renderer, SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.runtime.progress import note
from raykiln.sampling.rays import RaySampler
from raykiln.sampling.rig import Rig
from raykiln.sampling.shards import open_ray_sampler
from raykiln.sampling.sightlines import Sightlines
from raykiln.volume.field import Field
from raykiln.volume.hull import cells_in_view, find_hull
from raykiln.volume.marched import MarchedModel
from raykiln.volume.method import RayMethod, state_of, with_weights
from raykiln.volume.occupancy import FAR, numbered
from raykiln.volume.recipe import Recipe

CONSTANTS = {
    "shell": SHELL,
    "far": FAR,
    "brick": BRICK,
    "hash_ratio": PLASTIC,
    "features_per_level": FEATURES,
    "head_features": HEAD_FEATURES,
    "head_terms": HEAD_TERMS,
    "code_width": CODE_WIDTH,
    "max_log_density": MAX_LOG_DENSITY,
}


def open_sampler(job: Job[MarchedSettings]) -> RaySampler:
    sampler = open_ray_sampler(job.scene, job.memory_bytes, job.compute, job.ranks)
    if antialiases(job.settings):
        sampler.use_scales()
    return sampler


def create(job: Job[MarchedSettings], sampler: RaySampler, guide: Renderer | None) -> MethodState:
    scene_info = job.scene_info
    hull = find_hull(sampler.store, job.scene.bounds, job.settings.moves_cameras)
    if hull and not job.box_is_given:
        scene_info = dataclasses.replace(scene_info, bounds=hull.bounds)
    scale = budget_scale(job.budget, job.compute, job.ranks.count)
    recipe = choose_recipe(job.settings, scene_info, job.scene.near, scale, job.compute)
    resolution = recipe.marching.resolution
    if hull and not scene_info.bounds.unbounded:
        possible = hull.silhouettes.carve(scene_info.bounds, resolution) > 0
    else:
        possible = cells_in_view(scene_info.cameras, scene_info.bounds, resolution)
    model = _model(recipe, numbered(possible), scene_info, job.compute, job.field)
    return state_of(model, {"recipe": recipe.to_json()})


def resume(job: Job[MarchedSettings], sampler: RaySampler, state: MethodState) -> RayMethod:
    refines = job.settings.refine != "none"
    fused = not (refines and job.compute.backend == "cuda")
    if not fused and job.ranks.is_leader:
        note("With --refine, a GPU trains the hash grid by autograd, which is slower.")
    model = load(state, job.compute, job.field, fused)
    if refines:
        bounds = state.scene_info.bounds
        model.rig = Rig(job.scene_info.cameras, bounds, job.settings.refine, state.tensors)
    # The points of an isolated subject may lie on a background that was cut away.
    has_points = state.scene_info.bounds.unbounded and len(job.scene.training_sightings()[0])
    sightlines = Sightlines(job.scene) if has_points else None
    return RayMethod(model, sampler, state, job.ranks, sightlines)


def load(
    state: MethodState, compute: Compute, field: Field | None, fused: bool = True
) -> MarchedModel:
    recipe = Recipe.from_json(state.design["recipe"])
    cells = state.tensors["model.occupancy.cells"]
    with torch.random.fork_rng(devices=[]):
        return with_weights(_model(recipe, cells, state.scene_info, compute, field, fused), state)


def _model(
    recipe: Recipe,
    cells: Tensor,
    scene_info: SceneInfo,
    compute: Compute,
    field: Field | None,
    fused: bool = True,
) -> MarchedModel:
    if field is not None:
        return MarchedModel(field, recipe, cells, scene_info, compute)
    field = new_field(recipe.field, scene_info.bounds, len(scene_info.cameras), compute)
    model_class = GridModel if fused and compute.backend != "reference" else MarchedModel
    return model_class(field, recipe, cells, scene_info, compute)
