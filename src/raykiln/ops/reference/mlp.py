"""A small network in plain PyTorch."""

from torch import Tensor

from raykiln.ops.mlp import layers


def mlp(inputs: Tensor, weights: Tensor, widths: tuple[int, ...]) -> Tensor:
    *hidden, last = layers(weights, widths)
    for layer in hidden:
        inputs = (inputs @ layer).relu_()
    return inputs @ last
