"""Small networks on tensor cores: float16 operands, float32 sums, activations kept on chip.

Training's gradients are far below float16's range. So at each layer they are divided by their
largest value before they are rounded, and multiplied by it afterwards: a loss scale that needs
no tuning and cannot overflow.
"""

import functools
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import launch, own_items, tile

ROWS = 64


@dataclass(frozen=True)
class Shape:
    """A network as kernels know it while they compile. Blocks are padded with zeros."""

    depth: int
    widths: tuple[int, ...]
    padded: tuple[int, ...]
    starts: tuple[int, ...]
    """Of each layer in the flat weights."""


@functools.cache
def shape_of(widths: tuple[int, ...], least_output: int = 0) -> Shape:
    padded = [*widths[:-1], max(widths[-1], least_output)] if widths else []
    starts = accumulate((inputs * outputs for inputs, outputs in pairwise(widths)), initial=0)
    blocks = tuple(map(triton.next_power_of_2, padded))
    return Shape(max(len(widths) - 1, 0), widths, blocks, tuple(starts))


@triton.jit
def _layer_offsets(SHAPE: tl.constexpr, LAYER: tl.constexpr) -> tl.tuple:
    row = tl.arange(0, SHAPE.padded[LAYER])[:, None]
    column = tl.arange(0, SHAPE.padded[LAYER + 1])[None, :]
    real = (row < SHAPE.widths[LAYER]) & (column < SHAPE.widths[LAYER + 1])
    return SHAPE.starts[LAYER] + row * SHAPE.widths[LAYER + 1] + column, real


@triton.jit
def run_layers(values: tl.tensor, weights: tl.tensor, SHAPE: tl.constexpr) -> tl.tuple:
    """The output, and each layer's input."""
    DEPTH: tl.constexpr = SHAPE.depth
    inputs: tl.tuple = ()
    for layer in tl.static_range(DEPTH):
        if layer > 0:
            values = tl.maximum(values, 0.0, propagate_nan=tl.PropagateNan.ALL)
        offsets, real = _layer_offsets(SHAPE, layer)
        inputs += (values.to(tl.float16),)
        values = tl.dot(inputs[layer], tl.load(weights + offsets, real, other=0.0))
    return values, inputs


@triton.jit
def _reverse_layer(
    slope: tl.tensor,
    inputs: tl.tensor,
    weights: tl.tensor,
    weight_gradient: tl.tensor,
    SHAPE: tl.constexpr,
    LAYER: tl.constexpr,
) -> tl.tensor:
    offsets, real = _layer_offsets(SHAPE, LAYER)
    # A scale for each row, since Adam gives a faint sample's own table entries a full step.
    row_peak = tl.maximum(tl.max(tl.abs(slope), axis=1), 1e-30)
    peak = tl.max(row_peak, axis=0)
    by_weights = tl.dot(tl.trans(inputs), (slope / peak).to(tl.float16)) * peak
    tl.atomic_add(weight_gradient + offsets, by_weights, real, sem="relaxed")
    matrix = tl.trans(tl.load(weights + offsets, real, other=0.0))
    slope = tl.dot((slope / row_peak[:, None]).to(tl.float16), matrix) * row_peak[:, None]
    if LAYER > 0:
        slope = tl.where(inputs > 0, slope, 0.0)
    return slope


@triton.jit
def reverse_layers(
    slope: tl.tensor,
    inputs: tl.tuple,
    weights: tl.tensor,
    weight_gradient: tl.tensor,
    SHAPE: tl.constexpr,
) -> tl.tensor:
    """From the output's gradient to the input's. Adds to `weight_gradient` on the way."""
    DEPTH: tl.constexpr = SHAPE.depth
    for layer in tl.static_range(DEPTH - 1, -1, -1):
        slope = _reverse_layer(slope, inputs[layer], weights, weight_gradient, SHAPE, layer)
    return slope


@triton.jit
def row_offsets(
    row: tl.tensor, real: tl.tensor, SHAPE: tl.constexpr, LAYER: tl.constexpr
) -> tl.tuple:
    """Offsets and a mask for some rows of an array that is as wide as the layer's input."""
    column = tl.arange(0, SHAPE.padded[LAYER])[None, :]
    offsets = row[:, None] * SHAPE.widths[LAYER] + column
    return offsets, real[:, None] & (column < SHAPE.widths[LAYER])


@triton.jit(do_not_specialize=["count"])
def _forward(
    inputs: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = own_items(BLOCK)
    source, readable = row_offsets(row, row < count, SHAPE, 0)
    values, _ = run_layers(tl.load(inputs + source, readable, other=0.0), weights, SHAPE)
    target, writable = row_offsets(row, row < count, SHAPE, SHAPE.depth)
    tl.store(out + target, values, writable)


@triton.jit(do_not_specialize=["count"])
def _backward(
    inputs: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    cotangent: tl.tensor,
    input_gradient: tl.tensor,
    weight_gradient: tl.tensor,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = own_items(BLOCK)
    first, has_first = row_offsets(row, row < count, SHAPE, 0)
    last, has_last = row_offsets(row, row < count, SHAPE, SHAPE.depth)
    _, layers = run_layers(tl.load(inputs + first, has_first, other=0.0), weights, SHAPE)
    slope = tl.load(cotangent + last, has_last, other=0.0)
    slope = reverse_layers(slope, layers, weights, weight_gradient, SHAPE)
    tl.store(input_gradient + first, slope, has_first)


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, shape: Shape) -> Tensor:
        count, halves = len(inputs), weights.half()
        context.save_for_backward(inputs, halves)
        context.shape = shape
        out = inputs.new_empty(count, shape.widths[-1])
        launch(_forward, count, tile(ROWS), inputs.detach(), count, halves, out, shape)
        return out

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs, halves = context.saved_tensors
        gradients = torch.empty_like(inputs), inputs.new_zeros(len(halves))
        arguments = inputs.detach(), len(inputs), halves, cotangent.contiguous(), *gradients
        launch(_backward, len(inputs), tile(ROWS), *arguments, context.shape)
        return *gradients, None


def mlp(inputs: Tensor, weights: Tensor, widths: tuple[int, ...]) -> Tensor:
    return _Mlp.apply(inputs, weights, shape_of(widths))
