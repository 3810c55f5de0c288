"""One step of meta-training. Its random numbers come from the seed and the step alone."""

import math
import time

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.fewshot.classes import listed
from raykiln.fewshot.learner import Batch
from raykiln.fewshot.pictures import ClassImages
from raykiln.fewshot.run import Run
from raykiln.fewshot.tasks import TaskIndices, TaskShape, draw_task, turn_classes

_RAMP_STEPS = 10
_RATE_AFTER_WARM_START = 0.3
_TRAINING_STREAM = 1  # keeps training tasks apart from the numbered ones of the same seed


class Trainer:
    def __init__(self, run: Run, classes: ClassImages, device: torch.device) -> None:
        self.run = run
        self._classes = classes
        self.learner = run.learner("latest", device)
        self._weights = dict(self.learner.named_parameters())
        self._adam = torch.optim.Adam(
            self._weights.values(), betas=(0.9, 0.99), fused=device.type in ("cpu", "cuda")
        )
        for key, saved in run.tensors.get("moments", {}).items():
            kind, name = key.split("/")
            weight = self._weights[name]
            # Fused Adam needs its moments laid out in memory as the weights are.
            moment = saved.to(device) if kind == "step" else torch.empty_like(weight).copy_(saved)
            self._adam.state[weight][kind] = moment

    def record_state(self) -> None:
        """Bring the run's tensors up to date, to save it."""
        self.run.tensors["latest"] = self.learner.state_dict()
        self.run.tensors["moments"] = {
            f"{kind}/{name}": moment
            for name, weight in self._weights.items()
            for kind, moment in self._adam.state.get(weight, {}).items()
        }

    def step(self) -> float:
        """Returns the loss."""
        started = time.perf_counter()
        run = self.run
        learner = self.learner.train()
        random = np.random.default_rng([run.settings.seed, run.progress.step, _TRAINING_STREAM])
        noise = torch.Generator(learner.device).manual_seed(int(random.integers(2**62)))
        joined = run.fraction < learner.joined_fraction
        shape, draws = self._draw(joined, random)
        images = torch.stack([self._images(draw, random) for draw in draws]).to(learner.device)
        labels = torch.from_numpy(np.stack([draw.labels for draw in draws])).to(learner.device)

        self._adam.zero_grad()
        total = torch.zeros((), device=learner.device)
        at_once = learner.at_once(images[0].numel() * run.settings.inner_steps)
        for inputs, answers in zip(images.split(at_once), labels.split(at_once), strict=True):
            batch = Batch(inputs, answers[0, : shape.examples], shape.ways)
            loss = learner.loss(batch, answers[:, shape.examples :], noise, joined)
            loss = loss * len(inputs) / len(images)
            loss.backward()
            total += loss.detach()
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0)
        if not math.isfinite(total + norm):
            raise self._diverged(draws)
        self._adam.param_groups[0]["lr"] = self._learning_rate(joined)
        self._adam.step()
        run.progress.step += 1
        run.progress.seconds += time.perf_counter() - started
        return float(total)

    def _draw(
        self, joined: bool, random: np.random.Generator
    ) -> tuple[TaskShape, list[TaskIndices]]:
        settings = self.run.settings
        counts = self._classes.counts
        ways = settings.ways
        tasks = settings.tasks_in_a_step
        if joined:
            ways = min(ways * tasks, len(counts))
            tasks = 1
        shape = TaskShape(ways, settings.shots, settings.queries)
        return shape, [draw_task(counts, shape, random) for _ in range(tasks)]

    def _images(self, draw: TaskIndices, random: np.random.Generator) -> torch.Tensor:
        images = self._classes.images[draw.images]
        return (
            turn_classes(images, draw.labels, random) if self.run.image_format.drawings else images
        )

    def _learning_rate(self, joined: bool) -> float:
        run = self.run
        factor = min((run.progress.step + 1) / _RAMP_STEPS, 1) * (1 - run.fraction)
        if self.learner.joined_fraction and not joined:
            factor *= _RATE_AFTER_WARM_START
        return run.settings.learning_rate * factor

    def _diverged(self, draws: list[TaskIndices]) -> RaykilnError:
        names = sorted({self._classes.names[index] for draw in draws for index in draw.classes})
        settings = self.run.settings
        inner = f" or --inner-rate (now {settings.inner_rate:g})"
        return RaykilnError(
            f"Training diverged: the loss or its gradient was not finite at step "
            f"{self.run.progress.step + 1}, on {len(names)} classes ({listed(names)}). "
            f"Any checkpoint was left as it was. Start a new run with a lower --learning-rate "
            f"(now {settings.learning_rate:g}){inner if settings.learner == 'trident' else ''}."
        )
