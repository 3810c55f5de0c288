"""A small network on a CPU, a chunk of rows at a time, so that activations stay in the cache."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu.hashgrid import CHUNK
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.matmul import ADD, GATE, RELU, STORE, Shape, multiply
from raykiln.ops.cpu.simd import LANES, broadcast, load, store
from raykiln.runtime.threads import run_ranges

_ROWS_PER_TASK = 32 * CHUNK


class Network(NamedTuple):
    """A network's weights, with one thread's scratch."""

    widths: np.ndarray
    weights: np.ndarray
    transposed: np.ndarray
    weight_gradient: np.ndarray
    values: np.ndarray
    """A block (CHUNK, width) for the inputs, then one for each layer's outputs."""
    gradients: np.ndarray
    """Laid out like `values`."""
    output: int
    """Where the last block starts."""


def new_network(weights: Tensor, widths: tuple[int, ...]) -> Network:
    # Two spare vectors let a load run past the last row.
    activations = CHUNK * sum(widths) + 2 * LANES
    return Network(
        widths=np.array(widths, np.int64),
        weights=array(weights),
        transposed=array(torch.zeros(len(weights))),
        weight_gradient=array(torch.zeros(len(weights))),
        values=array(torch.zeros(activations)),
        gradients=array(torch.zeros(activations)),
        output=CHUNK * sum(widths[:-1]),
    )


@inline
def copy(source: np.ndarray, start: int, target: np.ndarray, at: int, count: int) -> None:
    """`count` floats, a multiple of 16, between flat indices."""
    for offset in range(0, count, LANES):
        store(target, at + offset, load(source, start + offset, LANES))


@routine
def forward_chunk(network: Network, rows: int) -> None:
    """From the first block of `values` to the others."""
    weights = block = 0
    for layer in range(len(network.widths) - 1):
        inputs = network.widths[layer]
        outputs = network.widths[layer + 1]
        out = network.values[block + CHUNK * inputs :]
        mode = STORE if layer == len(network.widths) - 2 else RELU
        shape = Shape(rows, inputs, outputs, inputs, 1)
        multiply(network.values[block:], network.weights[weights:], out, out, shape, mode)
        weights += inputs * outputs
        block += CHUNK * inputs


@routine
def begin_backward(network: Network) -> None:
    """Transpose the present weights, and clear their gradient."""
    at = 0
    for layer in range(len(network.widths) - 1):
        inputs = network.widths[layer]
        outputs = network.widths[layer + 1]
        for row in range(inputs):
            for column in range(outputs):
                weight = network.weights[at + row * outputs + column]
                network.transposed[at + column * inputs + row] = weight
                network.weight_gradient[at + row * outputs + column] = 0
        at += inputs * outputs


@routine
def move_gradient(network: Network, out: np.ndarray, start: int) -> None:
    """Hand `weight_gradient` over, and begin a new sum."""
    for at in range(0, len(network.weights), LANES):
        store(out, start + at, load(network.weight_gradient, at, LANES))
        store(network.weight_gradient, at, broadcast(0.0, LANES))


@routine
def backward_chunk(network: Network, rows: int) -> None:
    """From the last block of `gradients` to the others, adding to `weight_gradient`."""
    weights = len(network.weights)
    block = network.output
    for layer in range(len(network.widths) - 2, -1, -1):
        inputs = network.widths[layer]
        outputs = network.widths[layer + 1]
        output_gradient = network.gradients[block:]
        weights -= inputs * outputs
        block -= CHUNK * inputs
        values = network.values[block:]
        out = network.weight_gradient[weights:]
        multiply(values, output_gradient, out, out, Shape(inputs, rows, outputs, 1, inputs), ADD)
        shape = Shape(rows, outputs, inputs, outputs, 1)
        mode = GATE if layer else STORE
        multiply(
            output_gradient,
            network.transposed[weights:],
            network.gradients[block:],
            values,
            shape,
            mode,
        )


@kernel
def _forward(network: Network, inputs: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(inputs), CHUNK):
        rows = min(CHUNK, len(inputs) - first)
        copy(inputs, first * inputs.shape[1], network.values, 0, rows * inputs.shape[1])
        forward_chunk(network, rows)
        copy(network.values, network.output, out, first * out.shape[1], rows * out.shape[1])


@kernel
def _backward(
    network: Network, inputs: np.ndarray, output_gradient: np.ndarray, out: np.ndarray
) -> None:
    """Runs the chunk forward again, which is cheaper than keeping its activations in memory."""
    begin_backward(network)
    width = inputs.shape[1]
    outputs = output_gradient.shape[1]
    for first in range(0, len(inputs), CHUNK):
        rows = min(CHUNK, len(inputs) - first)
        copy(inputs, first * width, network.values, 0, rows * width)
        forward_chunk(network, rows)
        copy(output_gradient, first * outputs, network.gradients, network.output, rows * outputs)
        backward_chunk(network, rows)
        copy(network.gradients, 0, out, first * width, rows * width)


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, widths: tuple[int, ...]) -> Tensor:
        context.save_for_backward(inputs, weights)
        context.widths = widths
        out = torch.empty(len(inputs), widths[-1])

        def work(start: int, stop: int) -> None:
            rows = slice(start, stop)
            _forward(new_network(weights, widths), array(inputs)[rows], array(out)[rows])

        run_ranges(work, len(inputs), _ROWS_PER_TASK)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs, weights = context.saved_tensors
        output_gradient = array(gradient.contiguous())
        input_gradient = torch.empty_like(inputs)

        def work(start: int, stop: int) -> Tensor:
            network = new_network(weights, context.widths)
            rows = slice(start, stop)
            _backward(
                network, array(inputs)[rows], output_gradient[rows], array(input_gradient)[rows]
            )
            return torch.from_numpy(network.weight_gradient)

        weight_gradients = run_ranges(work, len(inputs), _ROWS_PER_TASK)
        return input_gradient, sum(weight_gradients, torch.zeros_like(weights)), None


mlp = _Mlp.apply
