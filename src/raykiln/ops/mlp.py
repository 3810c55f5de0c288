"""A small network: no biases, ReLU between the layers, nothing after the last."""

from itertools import pairwise

from torch import Tensor

from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend

MAX_WIDTH = 128


def weight_count(widths: tuple[int, ...]) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(widths))


def layers(weights: Tensor, widths: tuple[int, ...]) -> list[Tensor]:
    """Views (inputs, outputs) of each layer in the flat `weights`."""
    shapes = list(pairwise(widths))
    parts = weights.split([inputs * outputs for inputs, outputs in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def check_network(name: str, weights: Tensor, widths: tuple[int, ...]) -> None:
    if len(widths) < 2 or any(width % 16 or not 0 < width <= MAX_WIDTH for width in widths):
        raise ValueError(f"{name} needs widths that are multiples of 16 up to {MAX_WIDTH}")
    check(name, weights, (weight_count(widths),))


def mlp(inputs: Tensor, weights: Tensor, widths: tuple[int, ...], backend: Backend) -> Tensor:
    """(N, widths[-1]) from `inputs` (N, widths[0]). Differentiable in inputs and weights."""
    check_network("weights", weights, widths)
    check("inputs", inputs, (None, widths[0]))
    return twin(backend, "mlp").mlp(inputs, weights, widths)
