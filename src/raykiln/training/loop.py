"""The training loop. Saving, logging, previews and the live view are its callbacks."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.protocols import Method, Round
from raykiln.runtime.ranks import ALONE, Ranks
from raykiln.runtime.signals import StopRequest
from raykiln.settings.budget import Budget


@dataclass
class Progress:
    step: int = 0
    rounds: int = 0
    seconds: float = 0.0
    """Of optimisation alone, with `seeding_seconds`."""
    seeding_seconds: float = 0.0
    """Spent before the first step, on training a guide and starting from it."""
    samples: int = 0
    fraction: float = 0.0
    """Of the budget that the seeding left."""
    psnr: float = 0.0
    """Over the training pixels, estimated from the last round's batches."""

    def fraction_of(self, budget: Budget, step: int) -> float:
        return budget.fraction(step, self.seconds, self.seeding_seconds)


Callback = Callable[[Method, Progress], None]


class Trainer:
    """A round's random numbers come from the seed and the step alone. As a run is only ever
    saved between rounds, it resumes exactly as it would have gone on."""

    def __init__(
        self, method: Method, budget: Budget, seed: int, progress: Progress, ranks: Ranks = ALONE
    ) -> None:
        self.method = method
        self.budget = budget
        self.progress = progress
        self.ranks = ranks
        self._seed = seed
        progress.fraction = progress.fraction_of(budget, progress.step)

    @property
    def is_finished(self) -> bool:
        return self.progress.fraction >= 1

    def warm_up(self) -> None:
        self.method.warm_up(self.progress.rounds)

    def run(self, callbacks: Sequence[Callback], stop: StopRequest, until: float = 1.0) -> None:
        """`until` is a fraction of the budget."""
        while self.progress.fraction < until and not self._must_stop(stop):
            self._run_round(self._round_length())
            for callback in callbacks:
                callback(self.method, self.progress)

    def _must_stop(self, stop: StopRequest) -> bool:
        """A signal to any rank stops them all, after the same round."""
        agreed = int(max(*self.ranks.gather_numbers(stop.signal_number)))
        if agreed:
            stop.signal_number = agreed
        return bool(agreed)

    def _round_length(self) -> int:
        """Rounds start short, while a step's cost is a guess, and do not overrun the budget."""
        progress = self.progress
        if self.budget.steps is not None:
            left = self.budget.steps - progress.step
        else:
            left = math.ceil(progress.step * (1 / max(progress.fraction, 1e-9) - 1))
        return max(min(self.method.steps_per_round, progress.step, left), 1)

    def _next_round(self, steps: int) -> Round:
        shared = np.random.default_rng([self._seed, self.progress.step])
        return Round(
            number=self.progress.rounds,
            first_step=self.progress.step,
            steps=steps,
            fraction=self.progress.fraction,
            shared_random=shared,
            own_random=shared.spawn(self.ranks.count)[self.ranks.rank],
        )

    def _run_round(self, steps: int) -> None:
        method = self.method
        progress = self.progress
        start = time.perf_counter()
        for step, batch in enumerate(method.begin_round(self._next_round(steps)), progress.step):
            gradients = method.gradients(batch)
            if self.ranks.count > 1:
                gradients = method.exchange(gradients)
            method.apply_gradients(gradients, step + 1, progress.fraction_of(self.budget, step))
        result = method.end_round()
        if not math.isfinite(result.squared_error):
            raise RaykilnError(
                f"Training diverged: the loss was not finite by step {progress.step + steps}. "
                "The last checkpoint was left as it was. "
                "Try a new run with a lower --learning-rate."
            )
        # All ranks take the slowest one's time, and so make the same decisions.
        progress.seconds += max(*self.ranks.gather_numbers(time.perf_counter() - start))
        progress.step += steps
        progress.rounds += 1
        progress.samples += result.samples
        progress.psnr = -10 * math.log10(max(result.squared_error, 1e-10))
        progress.fraction = progress.fraction_of(self.budget, progress.step)
