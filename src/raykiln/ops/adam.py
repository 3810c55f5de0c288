"""Sparse Adam: a value whose gradient is zero is left alone, and so are its moments.

Kingma and Ba, "Adam" (2015); skipping zero gradients is from Müller et al., "Instant Neural
Graphics Primitives" (2022).

`moments` is (2, ...): the mean gradient and its mean square. With a `beta1` of 0 there is no mean
to keep, and it is (1, ...).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.ops.dispatch import check, twin
from raykiln.ops.hashgrid import FEATURES, GridLayout
from raykiln.runtime.devices import Backend


class AdamStep(NamedTuple):
    rate: float
    """With the bias correction of this step in it."""
    beta1: float
    beta2: float
    epsilon: float

    @classmethod
    def at(
        cls, step: int, rate: float, betas: tuple[float, float], epsilon: float = 1e-15
    ) -> "AdamStep":
        """`step` counts from 1."""
        beta1, beta2 = map(float, betas)
        return cls(rate * math.sqrt(1 - beta2**step) / (1 - beta1**step), beta1, beta2, epsilon)

    @property
    def moment_count(self) -> int:
        return 2 if self.beta1 else 1


class SampleGradients(NamedTuple):
    """A hash table's gradient before it is scattered, in parts: one from each thread or rank."""

    points: Tensor
    """(parts, 3, capacity), in the unit cube. The capacity is a multiple of 16."""
    features: Tensor
    """(parts, levels, capacity, 4)"""
    counts: Tensor
    """int32 (parts,): how much of each part is filled."""


def sparse_adam(
    values: Tensor, gradient: Tensor, moments: Tensor, step: AdamStep, backend: Backend
) -> None:
    """Update `values` (any shape) and `moments` in place."""
    check("values", values, tuple(values.shape))
    check("gradient", gradient, tuple(values.shape))
    check("moments", moments, (step.moment_count, *values.shape))
    twin(backend, "adam").sparse_adam(values.detach(), gradient, moments, step)


def scatter_adam(
    table: Tensor,
    layout: GridLayout,
    samples: SampleGradients,
    moments: Tensor,
    step: AdamStep,
    backend: Backend,
    beside: Callable[[], None] = lambda: None,
) -> None:
    """`sparse_adam` on a hash table, with no dense gradient of the whole of it.

    `beside` is other work, which a CPU does on one core while the others begin on the table.
    """
    check("table", table, (layout.entries, FEATURES))
    check("moments", moments, (step.moment_count, layout.entries, FEATURES))
    check("points", samples.points, (None, 3, None))
    parts, _, capacity = samples.points.shape
    if capacity % 16:
        raise ValueError(f"the capacity must be a multiple of 16, not {capacity}")
    check("features", samples.features, (parts, layout.levels, capacity, FEATURES))
    check("counts", samples.counts, (parts,), torch.int32)
    if backend == "cpu":
        twin(backend, "adam").scatter_adam(table.detach(), layout, samples, moments, step, beside)
    else:
        twin(backend, "adam").scatter_adam(table.detach(), layout, samples, moments, step)
        beside()
