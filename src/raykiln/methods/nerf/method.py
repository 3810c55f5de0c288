"""NeRF-SH (Yu et al. 2021, PlenOctrees) as a method."""

import dataclasses

import torch

from raykiln.methods.job import Job
from raykiln.methods.nerf.field import BOX_RADIUS, DIRECTION_OCTAVES, POSITION_OCTAVES, SKIP_LAYER
from raykiln.methods.nerf.model import NerfModel
from raykiln.methods.nerf.settings import NerfSettings
from raykiln.protocols import MethodState, Renderer
from raykiln.runtime.devices import Compute
from raykiln.sampling.rays import RaySampler
from raykiln.sampling.shards import open_ray_sampler
from raykiln.volume.field import Field
from raykiln.volume.hull import find_hull
from raykiln.volume.method import RayMethod, state_of, with_weights

CONSTANTS = {
    "box_radius": BOX_RADIUS,
    "position_octaves": POSITION_OCTAVES,
    "direction_octaves": DIRECTION_OCTAVES,
    "skip_layer": SKIP_LAYER,
}


def open_sampler(job: Job[NerfSettings]) -> RaySampler:
    return open_ray_sampler(job.scene, job.memory_bytes, job.compute, job.ranks)


def create(job: Job[NerfSettings], sampler: RaySampler, guide: Renderer | None) -> MethodState:
    scene_info = job.scene_info
    if not job.box_is_given and (hull := find_hull(sampler.store, scene_info.bounds)):
        scene_info = dataclasses.replace(scene_info, bounds=hull.bounds)
    model = NerfModel(job.settings, scene_info, job.compute)
    return state_of(model, {"settings": dataclasses.asdict(model.settings)})


def resume(job: Job[NerfSettings], sampler: RaySampler, state: MethodState) -> RayMethod:
    return RayMethod(load(state, job.compute, None), sampler, state, job.ranks)


def load(state: MethodState, compute: Compute, field: Field | None) -> NerfModel:
    settings = NerfSettings(**state.design["settings"])
    with torch.random.fork_rng(devices=[]):
        return with_weights(NerfModel(settings, state.scene_info, compute), state)
