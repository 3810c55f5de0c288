"""Plenoxels (Fridovich-Keil and Yu et al. 2022) as a method."""

import dataclasses

from raykiln.errors import RaykilnError
from raykiln.methods.job import Job
from raykiln.methods.plenoxels.model import VoxelModel
from raykiln.methods.plenoxels.recipe import Recipe, budget_scale, choose_recipe
from raykiln.methods.plenoxels.regrid import first_grid, restored
from raykiln.methods.plenoxels.settings import PlenoxelsSettings
from raykiln.methods.plenoxels.training import VoxelMethod, state_of
from raykiln.ops.voxel_grid import ROW_WIDTH, TERMS
from raykiln.protocols import MethodState, Renderer
from raykiln.runtime.devices import Compute
from raykiln.runtime.progress import note
from raykiln.sampling.rays import RaySampler
from raykiln.sampling.shards import open_ray_sampler
from raykiln.volume.field import Field
from raykiln.volume.hull import cells_in_view, find_hull

CONSTANTS = {"terms": TERMS, "row_width": ROW_WIDTH}


def open_sampler(job: Job[PlenoxelsSettings]) -> RaySampler:
    if job.scene_info.bounds.unbounded:
        raise RaykilnError(
            f"The photos of {job.scene.root} show the subject's surroundings, and --model "
            "plenoxels can only hold what is inside its box. Use --model ngp or splat, or give "
            "the photos a transparent background."
        )
    return open_ray_sampler(job.scene, job.memory_bytes, job.compute, job.ranks)


def create(job: Job[PlenoxelsSettings], sampler: RaySampler, guide: Renderer | None) -> MethodState:
    scene_info = job.scene_info
    hull = find_hull(sampler.store, job.scene.bounds)
    if hull and not job.box_is_given:
        scene_info = dataclasses.replace(scene_info, bounds=hull.bounds)
    bounds = scene_info.bounds
    scale = budget_scale(job.budget, job.compute, job.ranks.count)
    recipe = choose_recipe(job.settings, scene_info, scale)
    _, resolution = recipe.stages[0]
    if hull:
        possible = hull.silhouettes.carve(bounds, resolution) > 0
    else:
        possible = cells_in_view(scene_info.cameras, bounds, resolution)
    return state_of(first_grid(possible, bounds), recipe, 0, scene_info)


def resume(job: Job[PlenoxelsSettings], sampler: RaySampler, state: MethodState) -> VoxelMethod:
    if job.compute.is_gpu and job.ranks.is_leader:
        note("Plenoxels has no GPU kernels, so it trains in plain PyTorch.")
    return VoxelMethod(load(state, job.compute, None), sampler, state, job.ranks)


def load(state: MethodState, compute: Compute, field: Field | None) -> VoxelModel:
    recipe = Recipe.from_json(state.design["recipe"])
    _, resolution = recipe.stages[state.design["stage"]]
    grid = restored(state.tensors, resolution, state.scene_info.bounds, compute.device)
    return VoxelModel(grid, recipe, state.scene_info, compute)
