"""Sparse Adam (Kingma and Ba 2015). Where the gradient is zero, nothing else is read or written."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.adam import AdamStep, SampleGradients
from raykiln.ops.cuda.hashgrid import scatter
from raykiln.ops.cuda.launch import block_count, block_size, launch, own_items
from raykiln.ops.hashgrid import GridLayout

_VALUES = block_size(1024)


@triton.jit
def _adam_kernel(
    values: tl.tensor,
    gradients: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    count: tl.tensor,
    step: AdamStep,
    CLEAR: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    # Four values share a mask, as they share a table entry, so that each access is one vector.
    item = 4 * own_items(VALUES // 4)[:, None] + tl.arange(0, 4)[None, :]
    gradient = tl.load(gradients + item, item < count, other=0.0)
    touched = gradient != 0
    wanted = (tl.max(touched.to(tl.int32), axis=1) > 0)[:, None] & (item < count)
    has_mean = wanted & (step.beta1 != 0)
    mean = tl.load(means + item, has_mean, other=0.0)
    square = tl.load(squares + item, wanted, other=0.0)
    value = tl.load(values + item, wanted, other=0.0)
    mean += tl.where(touched, (gradient - mean) * (1 - step.beta1), 0.0)
    square += tl.where(touched, (gradient * gradient - square) * (1 - step.beta2), 0.0)
    change = step.rate * mean / (tl.sqrt(square) + step.epsilon)
    tl.store(values + item, value - tl.where(touched, change, 0.0), wanted)
    tl.store(means + item, mean, has_mean)
    tl.store(squares + item, square, wanted)
    if CLEAR:
        tl.store(gradients + item, 0.0, wanted)


def sparse_adam(
    values: Tensor, gradient: Tensor, moments: Tensor, step: AdamStep, clear: bool = False
) -> None:
    """With `clear`, it leaves `gradient` as zeros."""
    launch(
        _adam_kernel,
        block_count(values.numel(), _VALUES),
        values=values,
        gradients=gradient,
        means=moments[0],
        squares=moments[-1],
        count=values.numel(),
        step=AdamStep(*map(float, step)),
        CLEAR=clear,
        VALUES=_VALUES,
    )


@functools.lru_cache(maxsize=1)
def _scratch(address: int, shape: torch.Size, device: torch.device) -> Tensor:
    """For the table at this address. It is zeros between steps, so no launch need clear it."""
    return torch.zeros(shape, device=device)


def scatter_adam(
    table: Tensor, layout: GridLayout, samples: SampleGradients, moments: Tensor, step: AdamStep
) -> None:
    """The sums go through scratch memory, because atomics need somewhere to meet."""
    gradient = _scratch(table.data_ptr(), table.shape, table.device)
    for points, features, count in zip(*samples, strict=True):
        scatter(points, features, count, layout, gradient)
    sparse_adam(table, gradient, moments, step, clear=True)
