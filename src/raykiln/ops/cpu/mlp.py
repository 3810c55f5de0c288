"""A small network on a CPU, a tile of rows at a time, so that activations never leave the cache."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu.hashgrid import TILE
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.matmul import ADD, GATE, RELU, STORE, Shape, multiply
from raykiln.ops.cpu.simd import LANES, broadcast, load, store
from raykiln.runtime.threads import run_ranges

_CHUNK = 32 * TILE


class Network(NamedTuple):
    """A network's weights, with one thread's scratch."""

    widths: np.ndarray
    weights: np.ndarray
    transposed: np.ndarray
    weight_gradient: np.ndarray
    values: np.ndarray
    """A block (TILE, width) for the inputs, then one for each layer's outputs."""
    gradients: np.ndarray
    """Laid out like `values`."""
    output: int
    """Where the last block starts."""


def new_network(weights: Tensor, widths: tuple[int, ...]) -> Network:
    # The spare row lets a vector load run past the last one.
    blocks = TILE * sum(widths) + 2 * LANES
    sizes = len(weights), len(weights), blocks, blocks
    buffers = (array(torch.zeros(size)) for size in sizes)
    return Network(np.array(widths, np.int64), array(weights), *buffers, TILE * sum(widths[:-1]))  # type: ignore[call-arg, arg-type]


@inline
def copy(source: np.ndarray, start: int, target: np.ndarray, at: int, count: int) -> None:
    """`count` floats, a multiple of 16, between flat indices."""
    for offset in range(0, count, LANES):
        store(target, at + offset, load(source, start + offset, LANES))


@routine
def forward_tile(net: Network, rows: int) -> None:
    """From the first block of `values` to the others."""
    weights = block = 0
    for layer in range(len(net.widths) - 1):
        inputs, outputs = net.widths[layer], net.widths[layer + 1]
        out = net.values[block + TILE * inputs :]
        mode = STORE if layer == len(net.widths) - 2 else RELU
        shape = Shape(rows, inputs, outputs, inputs, 1)
        multiply(net.values[block:], net.weights[weights:], out, out, shape, mode)
        weights += inputs * outputs
        block += TILE * inputs


@routine
def begin_backward(net: Network) -> None:
    at = 0
    for layer in range(len(net.widths) - 1):
        inputs, outputs = net.widths[layer], net.widths[layer + 1]
        for i in range(inputs):
            for o in range(outputs):
                net.transposed[at + o * inputs + i] = net.weights[at + i * outputs + o]
                net.weight_gradient[at + i * outputs + o] = 0
        at += inputs * outputs


@routine
def move_gradient(net: Network, out: np.ndarray, start: int) -> None:
    """Hand `weight_gradient` over, and begin a new sum."""
    for at in range(0, len(net.weights), LANES):
        store(out, start + at, load(net.weight_gradient, at, LANES))
        store(net.weight_gradient, at, broadcast(0.0, LANES))


@routine
def backward_tile(net: Network, rows: int) -> None:
    """From the last block of `gradients` to the others, adding to `weight_gradient`."""
    weights, block = len(net.weights), net.output
    for layer in range(len(net.widths) - 2, -1, -1):
        inputs, outputs = net.widths[layer], net.widths[layer + 1]
        upstream = net.gradients[block:]
        weights -= inputs * outputs
        block -= TILE * inputs
        values, out = net.values[block:], net.weight_gradient[weights:]
        multiply(values, upstream, out, out, Shape(inputs, rows, outputs, 1, inputs), ADD)
        shape, mode = Shape(rows, outputs, inputs, outputs, 1), GATE if layer else STORE
        multiply(upstream, net.transposed[weights:], net.gradients[block:], values, shape, mode)


@kernel
def _forward(net: Network, inputs: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(inputs), TILE):
        rows = min(TILE, len(inputs) - first)
        copy(inputs, first * inputs.shape[1], net.values, 0, rows * inputs.shape[1])
        forward_tile(net, rows)
        copy(net.values, net.output, out, first * out.shape[1], rows * out.shape[1])


@kernel
def _backward(net: Network, inputs: np.ndarray, upstream: np.ndarray, out: np.ndarray) -> None:
    """Runs the tile forward again, which is cheaper than keeping its activations in memory."""
    begin_backward(net)
    width, outputs = inputs.shape[1], upstream.shape[1]
    for first in range(0, len(inputs), TILE):
        rows = min(TILE, len(inputs) - first)
        copy(inputs, first * width, net.values, 0, rows * width)
        forward_tile(net, rows)
        copy(upstream, first * outputs, net.gradients, net.output, rows * outputs)
        backward_tile(net, rows)
        copy(net.gradients, 0, out, first * width, rows * width)


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, widths: tuple[int, ...]) -> Tensor:
        context.save_for_backward(inputs, weights)
        context.widths = widths
        out = torch.empty(len(inputs), widths[-1])

        def work(start: int, stop: int) -> None:
            rows = slice(start, stop)
            _forward(new_network(weights, widths), array(inputs)[rows], array(out)[rows])

        run_ranges(work, len(inputs), _CHUNK)
        return out

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs, weights = context.saved_tensors
        out = torch.empty_like(inputs)
        arrays = array(inputs), array(upstream.contiguous()), array(out)

        def work(start: int, stop: int) -> Tensor:
            net = new_network(weights, context.widths)
            _backward(net, *(rows[start:stop] for rows in arrays))
            return torch.from_numpy(net.weight_gradient)

        return out, sum(run_ranges(work, len(inputs), _CHUNK), torch.zeros_like(weights)), None


mlp = _Mlp.apply
