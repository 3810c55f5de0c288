"""What training, scoring and labelling ask of a learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import nn

from raykiln.runtime.devices import is_gpu

# A second-order step takes about a kilobyte for each input value.
_CPU_VALUES = 2**17
_GPU_VALUES = 2**22


@dataclass(frozen=True)
class Batch:
    """Tasks of one shape. Each holds its labelled examples, then its queries."""

    inputs: torch.Tensor
    """(T, examples + queries, ...): images, or what `Learner.prepare` made of them."""
    example_labels: torch.Tensor
    """(examples,), the same for every task; each label below `ways` occurs."""
    ways: int

    @property
    def examples(self) -> int:
        return len(self.example_labels)


def class_means(values: torch.Tensor, labels: torch.Tensor, ways: int) -> torch.Tensor:
    """(..., examples, D) to (..., ways, D). A label that does not occur gets zeros."""
    members = (labels == torch.arange(ways, device=labels.device)[:, None]).to(values.dtype)
    return members / members.sum(1, keepdim=True).clamp(min=1) @ values


class Learner(nn.Module, ABC):
    joined_fraction: float
    """The fraction of training, from its start, in which a step's tasks are joined into one."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def at_once(self, values: int) -> int:
        """How many images or tasks, of so many input values each, to work on together."""
        return max((_GPU_VALUES if is_gpu(self.device) else _CPU_VALUES) // values, 1)

    @abstractmethod
    def loss(
        self, batch: Batch, query_labels: torch.Tensor, noise: torch.Generator, joined: bool
    ) -> torch.Tensor:
        """The mean loss of a batch of images, whose queries have the labels (T, queries)."""

    def prepare(self, images: torch.Tensor) -> torch.Tensor:
        """The work on uint8 (n, C, H, W) that no task affects, to do it once for each image."""
        return images

    @abstractmethod
    def logits(self, batch: Batch) -> torch.Tensor:
        """(T, queries, ways) for a prepared batch."""

    def queries_in_a_task(self, examples: int) -> int:
        """How many of a user's images to label together."""
        return examples

    def require_task(self, ways: int, examples: list[int], queries: int) -> None:
        """Refuse a task that cannot be answered. `examples` counts those of each class."""
        return
