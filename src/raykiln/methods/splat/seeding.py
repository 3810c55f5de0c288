"""A new model: its recipe, its first splats and its backdrop."""

import dataclasses

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.geometry.subject import find_subject, upright_part
from raykiln.geometry.upright_box import UprightBox
from raykiln.methods.job import Job
from raykiln.methods.splat.backdrop import BACKDROP_SPLATS, backdrop
from raykiln.methods.splat.defaults import choose_recipe
from raykiln.methods.splat.densify import set_least_scales
from raykiln.methods.splat.free_space import FreeSpace
from raykiln.methods.splat.guided_seeds import guided_seeds, survey_photos
from raykiln.methods.splat.matched_seeds import depth_maps, matched_seeds
from raykiln.methods.splat.model import GrowingSplats
from raykiln.methods.splat.seeds import splats_at
from raykiln.methods.splat.settings import SplatSettings
from raykiln.methods.splat.training import Stage, state_of
from raykiln.ops import splat_records as at
from raykiln.optim.groups import ParameterGroup
from raykiln.protocols import MethodState, Volume
from raykiln.sampling.images import ImageSampler
from raykiln.splats.packing import pack


def seeded(job: Job[SplatSettings], sampler: ImageSampler, guide: Volume | None) -> MethodState:
    """With no guide, the photos are matched."""
    random = np.random.default_rng(job.seed)
    scene_info = guide.scene_info if guide else job.scene_info
    cameras = scene_info.cameras
    pixels, shown = survey_photos(sampler, random)
    if not shown:
        raise RaykilnError(f"The photos of {job.scene.root} are all transparent or masked out.")
    recipe = choose_recipe(job, shown)

    far_rows = torch.empty(0, at.WIDTH)
    free_space = FreeSpace.unknown()
    if guide:
        seeds = guided_seeds(guide, pixels, recipe.seeds, random)
    else:
        maps, setting = depth_maps(job, sampler, recipe.seeds)
        seeds = matched_seeds(maps, setting, recipe.seeds, random)
        free_space = FreeSpace.from_maps(maps, setting)
        far_rows, _ = pack(backdrop(maps, setting, min(BACKDROP_SPLATS, recipe.splats // 4)))
        recipe = dataclasses.replace(
            recipe,
            splats=recipe.splats - len(far_rows),
            most_splats=recipe.most_splats - len(far_rows),
        )
    if len(seeds.points) < 2:
        raise RaykilnError(f"No surface was found in {job.scene.root}. Are its poses right?")

    subject: UprightBox | None
    if job.box_is_given:
        subject = upright_part(seeds.points, job.scene_info.bounds, scene_info.up)
    else:
        isolated = not scene_info.bounds.unbounded
        subject = find_subject(seeds.points, cameras, scene_info.up, isolated=isolated)
    scene_info = dataclasses.replace(scene_info, subject=subject)

    rows, harmonics = pack(splats_at(seeds, recipe.seed_thickness, recipe.sh_degree))
    set_least_scales(rows, cameras, recipe.least_pixels)
    group = ParameterGroup(
        values={"rows": rows, "harmonics": harmonics},
        extras={"statistics": torch.zeros(len(rows), 4)},
    )
    model = GrowingSplats(group, far_rows, 0, scene_info, job.compute)
    return state_of(model, recipe, Stage(), free_space)
