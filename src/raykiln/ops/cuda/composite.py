"""Alpha compositing along rays (Max 1995). A warp scans a run of one ray's samples at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import any_of, block_count, block_size, launch, own_items

_RUN = tl.constexpr(32)
_RAYS = block_size(4)


@triton.jit
def closing_place(after: tl.tensor, stop: tl.tensor) -> tl.tensor:
    """(R, 1): the first column of the transmittance `after` under `stop`, or else their number."""
    place = tl.arange(0, after.shape[1])[None, :]
    return tl.min(tl.where(after < stop, place, after.shape[1]), axis=1)[:, None]


@triton.jit(do_not_specialize=["alphas", "offsets", "count"])
def _forward_kernel(
    alphas: tl.tensor,
    offsets: tl.tensor,
    count: tl.tensor,
    stop: tl.tensor,
    weights: tl.tensor,
    transmittances: tl.tensor,
    RAYS: tl.constexpr,
) -> None:
    """`transmittances` gets the one in front of each sample that leaves its ray open."""
    ray = own_items(RAYS)
    first = tl.load(offsets + ray, ray < count, other=0)
    end = tl.load(offsets + ray + 1, ray < count, other=0)
    transmittance = tl.full((RAYS,), 1.0, tl.float32)
    place = tl.arange(0, _RUN)[None, :]
    while any_of(first < end):
        sample = first[:, None] + place
        real = sample < end[:, None]
        alpha = tl.load(alphas + sample, real, other=0.0)
        previous = tl.load(alphas + sample - 1, real & (place > 0), other=0.0)
        before = transmittance[:, None] * tl.cumprod(1 - previous, axis=1)
        after = before * (1 - alpha)
        closing = closing_place(after, stop)
        weight = tl.where(place < closing, before * alpha, before)
        tl.store(weights + sample, weight, real & (place <= closing))
        tl.store(transmittances + sample, before, real & (place < closing))
        transmittance = tl.sum(tl.where(place == _RUN - 1, after, 0.0), axis=1)
        first = tl.where(tl.reshape(closing, (RAYS,)) < _RUN, end, first + _RUN)


@triton.jit(do_not_specialize=["alphas", "offsets", "count", "weight_gradients"])
def _backward_kernel(
    alphas: tl.tensor,
    offsets: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    transmittances: tl.tensor,
    weight_gradients: tl.tensor,
    alpha_gradients: tl.tensor,
    RAYS: tl.constexpr,
) -> None:
    """Back to front, so that what lies behind a sample is a sum and not a difference."""
    ray = own_items(RAYS)
    first = tl.load(offsets + ray, ray < count, other=0)
    end = tl.load(offsets + ray + 1, ray < count, other=0)
    total = tl.full((RAYS,), 0.0, tl.float32)
    while any_of(first < end):
        sample = end[:, None] - 1 - tl.arange(0, _RUN)[None, :]
        real = sample >= first[:, None]
        weight_gradient = tl.load(weight_gradients + sample, real, other=0.0)
        own = weight_gradient * tl.load(weights + sample, real, other=0.0)
        transmittance = tl.load(transmittances + sample, real, other=0.0)
        is_open = transmittance > 0
        passed = 1 - tl.load(alphas + sample, is_open, other=0.0)
        behind = total[:, None] + tl.cumsum(own, axis=1) - own
        gradient = transmittance * weight_gradient - behind / passed
        tl.store(alpha_gradients + sample, tl.where(is_open, gradient, 0.0), real)
        total += tl.sum(own, axis=1)
        end -= _RUN


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, alphas: Tensor, offsets: Tensor, stop: float) -> Tensor:
        weights = torch.zeros_like(alphas)
        transmittances = torch.zeros_like(alphas)
        count = len(offsets) - 1
        launch(
            _forward_kernel,
            block_count(count, _RAYS),
            alphas=alphas.detach(),
            offsets=offsets,
            count=count,
            stop=stop,
            weights=weights,
            transmittances=transmittances,
            RAYS=_RAYS,
        )
        context.save_for_backward(alphas, offsets, weights, transmittances)
        return weights

    @staticmethod
    def backward(context: Any, weight_gradients: Tensor) -> tuple[Tensor, None, None]:
        alphas, offsets, weights, transmittances = map(Tensor.detach, context.saved_tensors)
        alpha_gradients = torch.empty_like(alphas)
        count = len(offsets) - 1
        launch(
            _backward_kernel,
            block_count(count, _RAYS),
            alphas=alphas,
            offsets=offsets,
            count=count,
            weights=weights,
            transmittances=transmittances,
            weight_gradients=weight_gradients.contiguous(),
            alpha_gradients=alpha_gradients,
            RAYS=_RAYS,
        )
        return alpha_gradients, None, None


def composite(alphas: Tensor, offsets: Tensor, stop: float) -> Tensor:
    return _Composite.apply(alphas, offsets, float(stop))
