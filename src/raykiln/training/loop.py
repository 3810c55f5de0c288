"""The training loop. Saving, logging, previews and the live view are its callbacks."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.models.model import Model
from raykiln.runtime.signals import StopRequest
from raykiln.training.batches import RayDrawer
from raykiln.training.budget import Budget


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
        self, model: Model, drawer: RayDrawer, budget: Budget, seed: int, progress: Progress
    ) -> None:
        self.model, self.drawer, self.progress = model, drawer, progress
        self.budget, self._seed = budget, seed
        progress.fraction = budget.fraction(progress.step, progress.seconds)

    def warm_up(self) -> None:
        draw = self.drawer.draw(self.progress.rounds, 1, 64, np.random.default_rng(0))
        self.model.warm_up(draw.batch.to(self.model.compute.device))

    def run(self, callbacks: Sequence[Callback], stop: StopRequest) -> None:
        while self.progress.fraction < 1 and not stop.signal_number:
            self._run_round(self._round_length())
            for callback in callbacks:
                callback(self.model, self.progress)

    def _round_length(self) -> int:
        """Rounds start short, while the ray count is a guess, and do not overrun the budget."""
        progress, budget = self.progress, self.budget
        if budget.steps is not None:
            left = budget.steps - progress.step
        else:
            left = math.ceil(progress.step * (1 / max(progress.fraction, 1e-9) - 1))
        return max(min(self.model.round_steps, progress.step, left), 1)

    def _run_round(self, steps: int) -> None:
        model, progress, start = self.model, self.progress, time.perf_counter()
        random = np.random.default_rng([self._seed, progress.step])
        torch.manual_seed(int(random.integers(2**62)))
        model.begin_round(progress.step, progress.fraction, random)
        rays = model.rays_per_step
        draw = self.drawer.draw(progress.rounds, steps, rays, random)
        batch = draw.batch.to(model.compute.device)
        errors, counts = [], []
        for index in range(steps):
            step = progress.step + index
            gradients = model.gradients(batch.select(slice(index * rays, (index + 1) * rays)))
            model.apply_gradients(gradients, step + 1, self.budget.fraction(step, progress.seconds))
            errors.append(gradients.errors)
            counts.append(gradients.samples)
        samples = int(torch.stack(counts).sum())
        error = self.drawer.record(draw, torch.cat(errors).cpu())
        if not math.isfinite(error):
            raise RaykilnError(
                f"Training diverged: the loss was not finite by step {progress.step + steps}. "
                "The last checkpoint was left as it was. Try a new run with a lower --learning-rate."
            )
        model.end_round(samples / steps)
        progress.step += steps
        progress.rounds += 1
        progress.samples += samples
        progress.psnr = -10 * math.log10(max(error, 1e-10))
        progress.seconds += time.perf_counter() - start
        progress.fraction = self.budget.fraction(progress.step, progress.seconds)
