"""Small networks on tensor cores: float16 operands, float32 sums, and activations kept on chip,
as in Müller et al. 2021 ("Real-time Neural Radiance Caching for Path Tracing").

Training's gradients are far below float16's range. So at each layer they are divided by their
largest value before they are rounded, and multiplied by it afterwards. That is a loss scale which
needs no tuning and cannot overflow.

A backward kernel has few programs, and each loops over many blocks of rows. It sums the weights'
gradients on chip, and adds them to memory only once, at its end.
"""

import functools
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import INTERPRETED, block_count, block_size, launch, own_items

ROWS = block_size(64)
BACKWARD_WARPS = 4
_PROGRAMS_PER_MULTIPROCESSOR = 2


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


def backward_programs(rows: int, device: torch.device) -> int:
    """Enough to fill the card once."""
    return min(block_count(rows, ROWS), _PROGRAMS_PER_MULTIPROCESSOR * _multiprocessors(device))


@functools.cache
def _multiprocessors(device: torch.device) -> int:
    if INTERPRETED or device.type != "cuda":
        return 1
    return torch.cuda.get_device_properties(device).multi_processor_count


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
def zero_sums(SHAPE: tl.constexpr) -> tl.tuple:
    """A block of zeros for each layer, in which to sum its weights' gradient."""
    DEPTH: tl.constexpr = SHAPE.depth
    sums: tl.tuple = ()
    for layer in tl.static_range(DEPTH):
        offsets, _ = _layer_offsets(SHAPE, layer)
        sums += (tl.full(offsets.shape, 0.0, tl.float32),)
    return sums


@triton.jit
def add_sums(weight_gradient: tl.tensor, sums: tl.tuple, SHAPE: tl.constexpr) -> None:
    DEPTH: tl.constexpr = SHAPE.depth
    for layer in tl.static_range(DEPTH):
        offsets, real = _layer_offsets(SHAPE, layer)
        tl.atomic_add(weight_gradient + offsets, sums[layer], real, sem="relaxed")


@triton.jit
def _reverse_layer(
    gradient: tl.tensor,
    inputs: tl.tensor,
    weights: tl.tensor,
    SHAPE: tl.constexpr,
    LAYER: tl.constexpr,
) -> tl.tuple:
    """The gradients of a layer's input and of its weights, from that of its output."""
    # Each row has its own scale, since Adam gives a faint sample's table entries a full step.
    row_peak = tl.maximum(tl.max(tl.abs(gradient), axis=1), 1e-30)
    peak = tl.max(row_peak, axis=0)
    weight_gradient = tl.dot(tl.trans(inputs), (gradient * (1 / peak)).to(tl.float16)) * peak
    offsets, real = _layer_offsets(SHAPE, LAYER)
    matrix = tl.trans(tl.load(weights + offsets, real, other=0.0))
    rounded = (gradient * (1 / row_peak)[:, None]).to(tl.float16)
    input_gradient = tl.dot(rounded, matrix) * row_peak[:, None]
    if LAYER > 0:
        input_gradient = tl.where(inputs > 0, input_gradient, 0.0)
    return input_gradient, weight_gradient


@triton.jit
def reverse_layers(
    gradient: tl.tensor, inputs: tl.tuple, weights: tl.tensor, sums: tl.tuple, SHAPE: tl.constexpr
) -> tl.tuple:
    """The input's gradient from the output's; and `sums`, with the weights' gradients added."""
    DEPTH: tl.constexpr = SHAPE.depth
    new_sums: tl.tuple = ()
    for layer in tl.static_range(DEPTH - 1, -1, -1):
        gradient, weight_gradient = _reverse_layer(gradient, inputs[layer], weights, SHAPE, layer)
        new_sums = (sums[layer] + weight_gradient,) + new_sums
    return gradient, new_sums


@triton.jit
def row_offsets(
    row: tl.tensor, real: tl.tensor, SHAPE: tl.constexpr, LAYER: tl.constexpr
) -> tl.tuple:
    """Offsets and a mask for some rows of an array that is as wide as the layer's input."""
    column = tl.arange(0, SHAPE.padded[LAYER])[None, :]
    offsets = row[:, None] * SHAPE.widths[LAYER] + column
    return offsets, real[:, None] & (column < SHAPE.widths[LAYER])


@triton.jit(do_not_specialize=["count"])
def _forward_kernel(
    inputs: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    SHAPE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = own_items(ROWS)
    source, readable = row_offsets(row, row < count, SHAPE, 0)
    values, _ = run_layers(tl.load(inputs + source, readable, other=0.0), weights, SHAPE)
    target, writable = row_offsets(row, row < count, SHAPE, SHAPE.depth)
    tl.store(out + target, values, writable)


@triton.jit(do_not_specialize=["count"])
def _backward_kernel(
    inputs: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    output_gradient: tl.tensor,
    input_gradient: tl.tensor,
    weight_gradient: tl.tensor,
    SHAPE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    sums = zero_sums(SHAPE)
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    while first_row < count:
        row = first_row + tl.arange(0, ROWS)
        at_input, has_input = row_offsets(row, row < count, SHAPE, 0)
        at_output, has_output = row_offsets(row, row < count, SHAPE, SHAPE.depth)
        _, layers = run_layers(tl.load(inputs + at_input, has_input, other=0.0), weights, SHAPE)
        gradient = tl.load(output_gradient + at_output, has_output, other=0.0)
        gradient, sums = reverse_layers(gradient, layers, weights, sums, SHAPE)
        tl.store(input_gradient + at_input, gradient, has_input)
        first_row += tl.num_programs(0) * ROWS
    add_sums(weight_gradient, sums, SHAPE)


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, shape: Shape) -> Tensor:
        halves = weights.half()
        context.save_for_backward(inputs, halves)
        context.shape = shape
        out = inputs.new_empty(len(inputs), shape.widths[-1])
        launch(
            _forward_kernel,
            block_count(len(inputs), ROWS),
            inputs=inputs.detach(),
            count=len(inputs),
            weights=halves,
            out=out,
            SHAPE=shape,
            ROWS=ROWS,
        )
        return out

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs, halves = context.saved_tensors
        input_gradient = torch.empty_like(inputs)
        weight_gradient = inputs.new_zeros(len(halves))
        launch(
            _backward_kernel,
            backward_programs(len(inputs), inputs.device),
            warps=BACKWARD_WARPS,
            inputs=inputs.detach(),
            count=len(inputs),
            weights=halves,
            output_gradient=output_gradient.contiguous(),
            input_gradient=input_gradient,
            weight_gradient=weight_gradient,
            SHAPE=context.shape,
            ROWS=ROWS,
        )
        return input_gradient, weight_gradient, None


def mlp(inputs: Tensor, weights: Tensor, widths: tuple[int, ...]) -> Tensor:
    return _Mlp.apply(inputs, weights, shape_of(widths))
