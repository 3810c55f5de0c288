"""Using a learner: its accuracy over seeded tasks, and its labels for new images."""

import hashlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.fewshot.learner import Batch, Learner
from raykiln.fewshot.pictures import ClassImages
from raykiln.fewshot.tasks import TaskShape, numbered_task
from raykiln.runtime.progress import track

_NORMAL_95 = 1.959964


class Score(NamedTuple):
    accuracy: float
    """From 0 to 1."""
    ci95: float
    """Half the width of its 95% interval."""


def mean_and_interval(accuracies: np.ndarray) -> Score:
    """Student's interval. The series for its quantile is good to 0.1% from ten tasks."""
    z = _NORMAL_95
    freedom = len(accuracies) - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    t += (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * freedom**3)
    spread = float(accuracies.std(ddof=1))
    return Score(float(accuracies.mean()), t * spread / math.sqrt(len(accuracies)))


def _prepare(learner: Learner, images: torch.Tensor) -> torch.Tensor:
    """Results stay on the host, as the images do."""
    learner.eval()
    pieces = images.split(learner.at_once(images[0].numel()))
    return torch.cat([learner.prepare(piece.to(learner.device)).cpu() for piece in pieces])


def _logits(learner: Learner, inputs: torch.Tensor, labels: np.ndarray) -> torch.Tensor:
    example_labels = torch.from_numpy(labels).to(learner.device)
    return learner.logits(Batch(inputs.to(learner.device), example_labels, int(labels[-1]) + 1))


def _require_finite(logits: torch.Tensor) -> torch.Tensor:
    if broken := int((~logits.isfinite().all(-1)).sum()):
        raise RaykilnError(
            f"Adapting to a task diverged: the scores of {broken} queries are not finite. "
            "Use fewer --inner-steps, or train with a lower --inner-rate."
        )
    return logits.cpu()


@torch.no_grad()
def score(
    learner: Learner,
    classes: ClassImages,
    shape: TaskShape,
    tasks: int,
    seed: int,
    on_progress: Callable[[float], None],
) -> Score:
    prepared = _prepare(learner, classes.images)
    at_once = learner.at_once(prepared[0].numel() * shape.ways * (shape.shots + shape.queries))
    accuracies = []
    for start in range(0, tasks, at_once):
        numbers = range(start, min(start + at_once, tasks))
        draws = [numbered_task(classes.counts, shape, seed, number) for number in numbers]
        _, images, labels = map(np.stack, zip(*draws, strict=True))
        logits = _logits(learner, prepared[torch.from_numpy(images)], labels[0, : shape.examples])
        answers = _require_finite(logits).argmax(-1).numpy()
        accuracies.append((answers == labels[:, shape.examples :]).mean(1))
        on_progress(numbers.stop / tasks)
    return mean_and_interval(np.concatenate(accuracies))


@torch.no_grad()
def classify(
    learner: Learner, support: ClassImages, queries: torch.Tensor, group: int
) -> torch.Tensor:
    """Probabilities (queries, classes), from tasks of `group` queries; repeats fill the last.

    Groups are made by a hash of the pixels, so the order of the queries cannot matter.
    """
    digests = [hashlib.sha256(image.numpy().tobytes()).hexdigest() for image in queries]
    _, distinct, places = np.unique(digests, return_index=True, return_inverse=True)
    examples = _prepare(learner, support.images)
    prepared = _prepare(learner, queries[distinct])
    labels = np.arange(len(support.counts)).repeat(support.counts)
    groups = torch.arange(math.ceil(len(prepared) / group) * group).view(-1, group) % len(prepared)
    at_once = learner.at_once(examples[0].numel() * (len(examples) + group))
    logits = []
    for some in track(groups.split(at_once), "Labelling"):
        inputs = torch.cat([examples.expand(len(some), *examples.shape), prepared[some]], 1)
        logits.append(_logits(learner, inputs, labels).flatten(0, 1))
    return _require_finite(torch.cat(logits)).softmax(-1)[places]
