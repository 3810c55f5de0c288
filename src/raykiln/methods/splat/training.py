"""The steps of a splat run: some of one photo's pixels each, with the count growing."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raykiln.data.pixels import IGNORED_WORD
from raykiln.methods.job import Job
from raykiln.methods.splat.densify import densify, set_least_scales, split_weights, survivors
from raykiln.methods.splat.free_space import FreeSpace
from raykiln.methods.splat.model import GrowingSplats
from raykiln.methods.splat.recipe import Recipe
from raykiln.methods.splat.rig import SplatRig
from raykiln.ops import splat
from raykiln.ops import splat_records as at
from raykiln.ops.splat_records import (
    Lattice,
    ScreenGradients,
    Step,
    Target,
    Trainable,
    Triple,
    View,
)
from raykiln.optim.groups import ParameterGroup
from raykiln.protocols import MethodState, Round, RoundResult
from raykiln.runs.checkpoint import with_prefix, without_prefix
from raykiln.runtime.devices import Compute
from raykiln.sampling.images import ImageSampler

_WHITE = (1.0, 1.0, 1.0)


@dataclass
class Stage:
    """How far a run has come. It never goes back, even when a longer budget extends the run."""

    degree: int = 0
    densified_at: int = 0


class Batch(NamedTuple):
    views: list[View]
    lattices: list[Lattice]
    """Each rank's photo, and the pixels of it that are fitted."""
    target: Target
    """This rank's whole photo."""


class Gradients(NamedTuple):
    views: list[View]
    by_view: list[ScreenGradients]
    """This rank's alone, until they are exchanged."""


def state_of(
    model: GrowingSplats, recipe: Recipe, stage: Stage, free_space: FreeSpace
) -> MethodState:
    design = {"recipe": recipe.to_json(), "stage": dataclasses.asdict(stage)}
    tensors = {**model.group.to_tensors(), "backdrop": model.backdrop}
    tensors |= with_prefix("free_space.", free_space._asdict())
    return MethodState(model.scene_info, design, tensors)


def model_of(state: MethodState, group: ParameterGroup, compute: Compute) -> GrowingSplats:
    degree = state.design["stage"]["degree"]
    return GrowingSplats(group, state.tensors["backdrop"], degree, state.scene_info, compute)


class SplatMethod:
    """With several ranks, each fits a photo of its own, and all then apply them all in turn."""

    steps_per_round = 20
    preview_pixels = 2**22

    def __init__(self, job: Job, sampler: ImageSampler, state: MethodState, recipe: Recipe) -> None:
        group = ParameterGroup.from_tensors(state.tensors, job.compute.device)
        self.model = model_of(state, group, job.compute)
        self._sampler = sampler
        self._recipe = recipe
        self._stage = Stage(**state.design["stage"])
        self._free_space = FreeSpace(**without_prefix("free_space.", state.tensors))
        self._ranks = job.ranks
        self._backend = job.compute.backend
        self._background = job.scene.background
        self._totals: list[Tensor] = []
        self._rig = SplatRig(job, state, self.model.rasteriser.view_of)

    def figures(self) -> Mapping[str, float]:
        return {"splats": len(self.model.group) + len(self.model.backdrop), **self._rig.figures()}

    def state(self) -> MethodState:
        state = state_of(self.model, self._recipe, self._stage, self._free_space)
        state.tensors.update(self._rig.tensors())
        return state

    def warm_up(self, round_number: int) -> None:
        number = self._sampler.load(self._stage.densified_at)[0]
        # A photo that is all masked gives no splat any weight, so none is changed.
        masked = torch.full_like(self._sampler.photo(number), IGNORED_WORD)
        views = [self._rig.view(number)] * self._ranks.count
        lattices = [Lattice(1, 0, 0)] * self._ranks.count
        self._rehearse(Batch(views, lattices, self._target(masked, number, _WHITE)))

    def _rehearse(self, batch: Batch) -> None:
        views, by_view = self.gradients(batch)
        self.apply_gradients(Gradients(views[:1], by_view), 1, 0.0)

    def _target(self, pixels: Tensor, number: int, random_colour: Triple) -> Target:
        """Only true opacity explains a photo on any background, so that is drawn at random."""
        background = self._background or random_colour
        gain = self._rig.gain(number)
        return Target(pixels, IGNORED_WORD, background, gain, self._recipe.softness)

    def begin_round(self, this: Round) -> Iterator[Batch]:
        self._advance(this)
        self._totals = []
        own = self._sampler.numbers(this.first_step, this.steps)
        self._rig.begin_round(own, this.fraction)
        by_step = self._ranks.gather_numbers(*own)
        colours = this.own_random.random((this.steps, 3)).tolist()
        phases = this.shared_random.random((this.steps, 2)).tolist()
        for index, numbers in enumerate(by_step):
            views = [self._rig.view(int(number)) for number in numbers]
            lattices = [self._lattice(view, this.fraction, *phases[index]) for view in views]
            photo = self._sampler.draw(this.first_step + index, own[index])
            yield Batch(views, lattices, self._target(photo, own[index], tuple(colours[index])))

    def _lattice(self, view: View, fraction: float, x: float, y: float) -> Lattice:
        """The pixels that a step fits.

        Unlike a shrunk photo, such pixels give the gradient of the full-size loss, on average.
        """
        stride = self._recipe.stride_at(fraction, view.width * view.height)
        return Lattice(stride, int(x * min(stride, view.width)), int(y * min(stride, view.height)))

    def _advance(self, this: Round) -> None:
        recipe = self._recipe
        stage = self._stage
        photos_seen = (this.first_step - stage.densified_at) * self._ranks.count
        if photos_seen >= recipe.densify_steps and this.fraction < recipe.densify_until:
            self._densify(this, photos_seen)
            stage.densified_at = this.first_step
        stage.degree = max(stage.degree, recipe.degree_at(this.fraction))
        self.model.degree = stage.degree

    def _densify(self, this: Round, photos_seen: int) -> None:
        recipe = self._recipe
        group = self.model.group
        cameras = self.model.scene_info.cameras
        stride = recipe.stride_at(this.fraction, cameras[0].width * cameras[0].height)
        saw_every_photo = self._sampler.is_resident and photos_seen >= len(cameras)
        means = group.values["rows"][:, at.MEAN : at.MEAN + 3]
        kept = survivors(group, recipe.least_weight / stride**2, saw_every_photo)
        kept &= ~self._free_space.contains(means)
        if not kept.any():
            return
        weights = split_weights(means, self.model.scene_info.subject, recipe.subject_weight)
        densify(group, kept, weights, recipe.count_at(this.fraction), this.shared_random)
        set_least_scales(group.values["rows"], cameras, recipe.least_pixels)

    def _tables(self) -> Trainable:
        group = self.model.group
        return Trainable(
            rows=group.values["rows"],
            harmonics=group.values["harmonics"],
            moments=group.moments_of("rows"),
            statistics=group.extras["statistics"],
        )

    def gradients(self, batch: Batch) -> Gradients:
        tables = self._tables()
        pairs = zip(batch.views, batch.lattices, strict=True)
        views = [view.strided(*lattice) for view, lattice in pairs]
        stride, column, row = batch.lattices[self._ranks.rank]
        pixels = batch.target.pixels[row::stride, column::stride].contiguous()
        target = batch.target._replace(pixels=pixels)
        fit = self.model.rasteriser.fit(
            tables.rows, tables.harmonics, self._stage.degree, views[self._ranks.rank], target
        )
        self._totals.append(fit.totals)
        return Gradients(views, [fit.gradients])

    def exchange(self, gradients: Gradients) -> Gradients:
        by_rank = self._ranks.gather(splat.summed(gradients.by_view[0]))
        offsets = torch.arange(by_rank.shape[1] + 1, dtype=torch.int32, device=by_rank.device)
        return gradients._replace(by_view=[ScreenGradients(sums, offsets) for sums in by_rank])

    def apply_gradients(self, gradients: Gradients, step: int, fraction: float) -> None:
        rates = self._recipe.rates_at(fraction)
        for view, own in zip(gradients.views, gradients.by_view, strict=True):
            self._rig.record(
                splat.update(self._tables(), self._stage.degree, view, own, rates, self._backend)
            )

    def end_round(self) -> RoundResult:
        self._rig.end_round(self._totals)
        self.model.scene_info = self._rig.with_cameras(self.model.scene_info)
        own = torch.stack(self._totals).cpu().double().sum(0)[3:].tolist()
        squared_error, pixels = map(sum, self._ranks.gather_numbers(*own))
        return RoundResult(int(pixels), squared_error / max(pixels, 1))


class QueuedSplatMethod(SplatMethod):
    """For one rank on a CPU. It queues a round's steps, as a GPU would, and takes them together."""

    def __init__(self, job: Job, sampler: ImageSampler, state: MethodState, recipe: Recipe) -> None:
        super().__init__(job, sampler, state, recipe)
        self._queue: list[Step] = []

    def _rehearse(self, batch: Batch) -> None:
        self.apply_gradients(batch, 1, 0.0)
        self._take_queued()

    def gradients(self, batch: Batch) -> Any:
        return batch

    def apply_gradients(self, gradients: Any, step: int, fraction: float) -> None:
        [view], [lattice], target = gradients
        self._queue.append(Step(view, target, lattice, self._recipe.rates_at(fraction)))
        if self._sampler.swaps_at(step):  # or the queue would keep the photo that leaves
            self._take_queued()

    def _take_queued(self) -> None:
        if not self._queue:
            return
        steps, self._queue = self._queue, []
        totals, by_camera = self.model.rasteriser.take_cpu_steps(
            self._tables(), self._stage.degree, steps
        )
        self._totals += totals
        for by_view in by_camera:
            self._rig.record(by_view)

    def end_round(self) -> RoundResult:
        self._take_queued()
        return super().end_round()
