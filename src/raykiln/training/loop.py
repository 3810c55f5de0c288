"""The training loop. Saving, logging, previews and the live view are its callbacks."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Rays
from raykiln.ops.fused import Batch, Gradients
from raykiln.runtime.devices import seed_pytorch
from raykiln.runtime.faults import Uploader, shrinking
from raykiln.runtime.signals import StopRequest
from raykiln.runtime.threads import run_beside
from raykiln.training.batches import Draw, RayDrawer
from raykiln.training.budget import Budget
from raykiln.training.distributed import exchange, realign
from raykiln.training.team import ALONE, Team
from raykiln.volume.model import Model


@dataclass
class Progress:
    step: int = 0
    rounds: int = 0
    seconds: float = 0.0
    """Of optimisation alone."""
    samples: int = 0
    fraction: float = 0.0
    """Of the budget."""
    psnr: float = 0.0
    """Over the training pixels, estimated from the last round's rays."""


Callback = Callable[[Model, Progress], None]


class Trainer:
    """A round's random numbers come from the seed and the step alone. As a run is only ever
    saved between rounds, it resumes exactly as it would have gone on."""

    def __init__(
        self,
        model: Model,
        drawer: RayDrawer,
        budget: Budget,
        seed: int,
        progress: Progress,
        team: Team = ALONE,
    ) -> None:
        self.model, self.drawer, self.progress = model, drawer, progress
        self.budget, self._seed, self.team = budget, seed, team
        self._upload = Uploader(model.compute.device)
        self._most_rays = sys.maxsize
        """In this rank's part of a step. It falls when memory runs out."""
        progress.fraction = budget.fraction(progress.step, progress.seconds)

    def warm_up(self) -> None:
        draw = self.drawer.draw(self.progress.rounds, 1, 64, np.random.default_rng(0))
        self.model.warm_up(draw.batch.to(self.model.compute.device))

    def run(self, callbacks: Sequence[Callback], stop: StopRequest) -> None:
        while self.progress.fraction < 1 and not self._must_stop(stop):
            self._run_round(self._round_length())
            for callback in callbacks:
                callback(self.model, self.progress)

    def _must_stop(self, stop: StopRequest) -> bool:
        """A signal to any rank stops them all, after the same round."""
        agreed = int(max(*self.team.gather_numbers(stop.signal_number)))
        if agreed:
            stop.signal_number = agreed
        return bool(agreed)

    def _round_length(self) -> int:
        """Rounds start short, while the ray count is a guess, and do not overrun the budget."""
        progress, budget = self.progress, self.budget
        if budget.steps is not None:
            left = budget.steps - progress.step
        else:
            left = math.ceil(progress.step * (1 / max(progress.fraction, 1e-9) - 1))
        return max(min(self.model.round_steps, progress.step, left), 1)

    def _gradients(self, batch: Batch) -> Gradients:
        """If memory runs out, the first rays stand for them all: they are evenly spread."""
        count = len(batch.weights)

        def of_first(rays: int) -> Gradients:
            part = batch.select(slice(rays))
            if rays < count:
                part = part._replace(weights=part.weights * (count / rays))
            return self.model.gradients(part)

        gradients, rays = shrinking(of_first, min(count, self._most_rays), "rays in a step")
        if rays == count:
            return gradients
        self._most_rays, errors = rays, gradients.errors
        return gradients._replace(errors=torch.cat([errors, errors.mean().expand(count - rays)]))

    def _begin_round(self, steps: int, rays: int) -> Draw:
        """The model's random numbers are the same on every rank, and the rays' are its own."""
        progress, device = self.progress, self.model.compute.device
        shared = np.random.default_rng([self._seed, progress.step])
        own = shared.spawn(self.team.size)[self.team.rank]
        seeds = int(shared.integers(2**62)), int(own.integers(2**62))

        def begin() -> None:
            seed_pytorch(seeds[0], device)
            self.model.begin_round(progress.step, progress.fraction, shared)
            seed_pytorch(seeds[1], device)

        draw = partial(self.drawer.draw, progress.rounds, steps, rays, own)
        if self.drawer.is_on_host:
            return run_beside(draw, begin)
        begin()
        return draw()

    def _run_round(self, steps: int) -> None:
        model, progress, start = self.model, self.progress, time.perf_counter()
        rays = min(math.ceil(model.rays_per_step / self.team.size), self._most_rays)
        draw = self._begin_round(steps, rays)
        (origins, directions), *rest = draw.batch
        batch = Batch(Rays(*map(self._upload, (origins, directions))), *map(self._upload, rest))
        errors, counts, traced = [], [], 0
        for index in range(steps):
            step = progress.step + index
            gradients = self._gradients(batch.select(slice(index * rays, (index + 1) * rays)))
            gradients = exchange(gradients, self.team)
            model.apply_gradients(gradients, step + 1, self.budget.fraction(step, progress.seconds))
            errors.append(gradients.errors)
            counts.append(gradients.samples)
            traced += min(rays, self._most_rays)
        error = self.drawer.record(draw, torch.cat(errors))
        realign(model, self.team)
        self._end_round(steps, int(torch.stack(counts).sum()), traced, error, start)

    def _end_round(self, steps: int, samples: int, rays: int, error: float, start: float) -> None:
        """All ranks take the same figures, the time included, and so make the same decisions."""
        model, progress = self.model, self.progress
        *sums, seconds = self.team.gather_numbers(samples, rays, error, time.perf_counter() - start)
        samples, rays, error = int(sum(sums[0])), int(sum(sums[1])), sum(sums[2])
        if not math.isfinite(error):
            raise RaykilnError(
                f"Training diverged: the loss was not finite by step {progress.step + steps}. "
                "The last checkpoint was left as it was. "
                "Try a new run with a lower --learning-rate."
            )
        model.end_round(samples * model.rays_per_step / rays)
        progress.step += steps
        progress.rounds += 1
        progress.samples += samples
        progress.psnr = -10 * math.log10(max(error, 1e-10))
        progress.seconds += max(seconds)
        progress.fraction = self.budget.fraction(progress.step, progress.seconds)
