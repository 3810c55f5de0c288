"""Compositing. A warp scans a run of one ray's samples at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import any_of, launch, own_items, tile

_RUN = tl.constexpr(32)
_RAYS = 4


@triton.jit
def closing_place(after: tl.tensor, stop: tl.tensor) -> tl.tensor:
    """(R, 1): the first column of `after` that is under `stop`, or the number of columns."""
    place = tl.arange(0, after.shape[1])[None, :]
    return tl.min(tl.where(after < stop, place, after.shape[1]), axis=1)[:, None]


@triton.jit(do_not_specialize=["alphas", "offsets", "count"])
def _forward(
    alphas: tl.tensor,
    offsets: tl.tensor,
    count: tl.tensor,
    stop: tl.tensor,
    weights: tl.tensor,
    lights: tl.tensor,
    RAYS: tl.constexpr,
) -> None:
    """`lights` gets the transmittance before each sample that leaves its ray open."""
    ray = own_items(RAYS)
    first = tl.load(offsets + ray, ray < count, other=0)
    end = tl.load(offsets + ray + 1, ray < count, other=0)
    light = tl.full((RAYS,), 1.0, tl.float32)
    place = tl.arange(0, _RUN)[None, :]
    while any_of(first < end):
        sample = first[:, None] + place
        real = sample < end[:, None]
        alpha = tl.load(alphas + sample, real, other=0.0)
        previous = tl.load(alphas + sample - 1, real & (place > 0), other=0.0)
        before = light[:, None] * tl.cumprod(1 - previous, axis=1)
        after = before * (1 - alpha)
        closing = closing_place(after, stop)
        weight = tl.where(place < closing, before * alpha, before)
        tl.store(weights + sample, weight, real & (place <= closing))
        tl.store(lights + sample, before, real & (place < closing))
        light = tl.sum(tl.where(place == _RUN - 1, after, 0.0), axis=1)
        first = tl.where(tl.reshape(closing, (RAYS,)) < _RUN, end, first + _RUN)


@triton.jit(do_not_specialize=["alphas", "offsets", "count", "cotangent"])
def _backward(
    alphas: tl.tensor,
    offsets: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    lights: tl.tensor,
    cotangent: tl.tensor,
    out: tl.tensor,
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
        slope = tl.load(cotangent + sample, real, other=0.0)
        own = slope * tl.load(weights + sample, real, other=0.0)
        light = tl.load(lights + sample, real, other=0.0)
        passed = 1 - tl.load(alphas + sample, light > 0, other=0.0)
        behind = total[:, None] + tl.cumsum(own, axis=1) - own
        tl.store(out + sample, tl.where(light > 0, light * slope - behind / passed, 0.0), real)
        total += tl.sum(own, axis=1)
        end -= _RUN


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, alphas: Tensor, offsets: Tensor, stop: float) -> Tensor:
        weights, lights, count = (
            torch.zeros_like(alphas),
            torch.zeros_like(alphas),
            len(offsets) - 1,
        )
        launch(_forward, count, tile(_RAYS), alphas.detach(), offsets, count, stop, weights, lights)
        context.save_for_backward(alphas, offsets, weights, lights)
        return weights

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        alphas, offsets, weights, lights = (saved.detach() for saved in context.saved_tensors)
        out, count = torch.empty_like(alphas), len(offsets) - 1
        arguments = alphas, offsets, count, weights, lights, cotangent.contiguous(), out
        launch(_backward, count, tile(_RAYS), *arguments)
        return out, None, None


def composite(alphas: Tensor, offsets: Tensor, stop: float) -> Tensor:
    return _Composite.apply(alphas, offsets, float(stop))
