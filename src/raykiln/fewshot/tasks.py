"""Seeded N-way, K-shot, Q-query tasks."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from raykiln.fewshot.pictures import ClassImages

Transform = Callable[[torch.Tensor], torch.Tensor]


class TaskShape(NamedTuple):
    ways: int
    shots: int
    queries: int

    @property
    def examples(self) -> int:
        return self.ways * self.shots


class TaskIndices(NamedTuple):
    """A task: its examples in order of label, then its queries in no order."""

    classes: np.ndarray
    """(ways,): the class that each label stands for."""
    images: np.ndarray
    """(n,): places in `ClassImages.images`."""
    labels: np.ndarray
    """(n,)"""


def draw_task(counts: np.ndarray, shape: TaskShape, random: np.random.Generator) -> TaskIndices:
    ways, shots, queries = shape
    classes = random.choice(len(counts), ways, replace=False)
    picks = [random.choice(count, shots + queries, replace=False) for count in counts[classes]]
    images = np.stack(picks) + (counts.cumsum() - counts)[classes, None]
    # Queries that kept the examples' order would give their labels away.
    shuffled = random.permutation(ways * queries)
    return TaskIndices(
        classes,
        np.concatenate([images[:, :shots].ravel(), images[:, shots:].ravel()[shuffled]]),
        np.concatenate([np.arange(ways).repeat(shots), shuffled // queries]),
    )


def numbered_task(counts: np.ndarray, shape: TaskShape, seed: int, number: int) -> TaskIndices:
    """Depends on its arguments alone, so that every learner is scored on the same tasks."""
    return draw_task(counts, shape, np.random.default_rng([seed, number]))


def turn_classes(
    images: torch.Tensor, labels: np.ndarray, random: np.random.Generator
) -> torch.Tensor:
    """Give each class one of the square's eight symmetries: a turned character is a new one."""
    side = images.shape[-1]
    pixels = torch.arange(side * side).view(side, side)
    turns = torch.stack([each.rot90(k) for each in (pixels, pixels.T) for k in range(4)])
    chosen = turns.flatten(1)[random.integers(8, size=labels.max() + 1)[labels]]
    return images.flatten(2).take_along_dim(chosen[:, None], 2).view_as(images)


@dataclass
class Tasks:
    """Tasks as TRIDENT's own loader gives them: float images (n, C, H, W) in [0, 1] and labels
    (n,), grouped by class. Index it, iterate over it, or `sample` the next one."""

    classes: ClassImages
    shape: TaskShape
    seed: int
    count: int | None
    """None is endless."""
    image_transform: Transform | None = None
    label_transform: Transform | None = None
    _sampled: int = 0

    def __getitem__(self, number: int) -> tuple[torch.Tensor, torch.Tensor]:
        if number < 0 or (self.count is not None and number >= self.count):
            raise IndexError(f"there is no task {number}")
        draw = numbered_task(self.classes.counts, self.shape, self.seed, number)
        order = draw.classes[draw.labels].argsort(kind="stable")
        images = self.classes.images[draw.images[order]] / 255
        labels = torch.from_numpy(draw.labels[order])
        if self.image_transform:
            images = torch.stack([self.image_transform(image) for image in images])
        if self.label_transform:
            labels = torch.stack([self.label_transform(label) for label in labels])
        return images, labels

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return map(self.__getitem__, itertools.islice(itertools.count(), self.count))

    def __len__(self) -> int:
        if self.count is None:
            raise TypeError("endless tasks have no length")
        return self.count

    def sample(self) -> tuple[torch.Tensor, torch.Tensor]:
        number = self._sampled
        self._sampled = self._sampled + 1
        return self[number % self.count if self.count else number]
