"""3D Gaussian Splatting (Kerbl et al. 2023) as a method, with a recipe for a few thousand steps."""

from raykiln.methods.job import Job
from raykiln.methods.splat.recipe import Recipe
from raykiln.methods.splat.seeding import seeded
from raykiln.methods.splat.settings import SplatSettings
from raykiln.methods.splat.training import QueuedSplatMethod, SplatMethod, model_of
from raykiln.ops import splat_records as at
from raykiln.optim.groups import ParameterGroup
from raykiln.protocols import MethodState, Renderer
from raykiln.runtime.devices import Compute
from raykiln.sampling.images import ImageSampler
from raykiln.splats.renderer import SplatRenderer
from raykiln.volume.field import Field
from raykiln.volume.trainable import TrainableModel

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
    guide = guide if isinstance(guide, TrainableModel) else None
    state = seeded(job, sampler, guide)
    if guide and guide.rig:
        state.tensors.update(guide.rig.tensors(with_moments=False))
    return state


def resume(job: Job[SplatSettings], sampler: ImageSampler, state: MethodState) -> SplatMethod:
    recipe = Recipe.from_json(state.design["recipe"]).extended_to(job.budget)
    is_queued = job.compute.backend == "cpu" and job.ranks.count == 1
    return (QueuedSplatMethod if is_queued else SplatMethod)(job, sampler, state, recipe)


def load(state: MethodState, compute: Compute, field: Field | None) -> SplatRenderer:
    values = {name: state.tensors[f"values.{name}"] for name in ("rows", "harmonics")}
    return model_of(state, ParameterGroup(values), compute).finished()
