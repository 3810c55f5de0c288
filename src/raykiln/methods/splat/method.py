"""3D Gaussian Splatting (Kerbl et al. 2023) as a method, with a recipe for a few thousand steps."""

import numpy as np
import torch

from raykiln.methods.job import Job
from raykiln.methods.splat.defaults import choose_recipe
from raykiln.methods.splat.densify import set_least_scales
from raykiln.methods.splat.model import GrowingSplats
from raykiln.methods.splat.recipe import Recipe
from raykiln.methods.splat.seeding import seed, survey_photos
from raykiln.methods.splat.settings import SplatSettings
from raykiln.methods.splat.training import SplatMethod, Stage, state_of
from raykiln.ops import splat_records as at
from raykiln.optim.groups import ParameterGroup
from raykiln.protocols import MethodState, Renderer, Volume
from raykiln.runtime.devices import Compute
from raykiln.sampling.images import ImageSampler
from raykiln.splats.packing import pack
from raykiln.splats.renderer import SplatRenderer
from raykiln.volume.field import Field

CONSTANTS = {
    "dilation": at.DILATION,
    "least_alpha": at.LEAST_ALPHA,
    "most_alpha": at.MOST_ALPHA,
    "log_scale_column": at.LOG_SCALE,
    "rotation_column": at.ROTATION,
    "opacity_column": at.OPACITY_LOGIT,
    "colour_column": at.BASE_COLOUR,
}


def open_sampler(job: Job[SplatSettings]) -> ImageSampler:
    frames = job.scene.split("train")
    sampler = ImageSampler(frames, job.memory_bytes, job.seed, job.compute, job.ranks)
    sampler.load(0)
    return sampler


def create(job: Job[SplatSettings], sampler: ImageSampler, guide: Renderer | None) -> MethodState:
    assert isinstance(guide, Volume)
    random = np.random.default_rng(job.seed)
    scene_info = guide.scene_info
    cameras = scene_info.cameras
    pixels, shown = survey_photos(sampler, cameras, random)
    recipe = choose_recipe(job, shown * sum(camera.width * camera.height for camera in cameras))
    splats = seed(guide, pixels, recipe.seeds, recipe.sh_degree, random)
    rows, harmonics = pack(splats)
    set_least_scales(rows, cameras, recipe.least_pixels)
    group = ParameterGroup(
        values={"rows": rows, "harmonics": harmonics},
        extras={"statistics": torch.zeros(len(rows), 4)},
    )
    return state_of(GrowingSplats(group, 0, scene_info, job.compute), recipe, Stage())


def resume(job: Job[SplatSettings], sampler: ImageSampler, state: MethodState) -> SplatMethod:
    return SplatMethod(job, sampler, state, Recipe.from_json(state.design["recipe"]))


def load(state: MethodState, compute: Compute, field: Field | None) -> SplatRenderer:
    group = ParameterGroup(
        {name: state.tensors[f"values.{name}"] for name in ("rows", "harmonics")}
    )
    degree = state.design["stage"]["degree"]
    return GrowingSplats(group, degree, state.scene_info, compute).finished()
