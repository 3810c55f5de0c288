"""Compositing on a CPU, one ray at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu.jit import array, kernel
from raykiln.runtime.threads import run_ranges

_RAYS_PER_TASK = 4096


@kernel
def _forward(
    alphas: np.ndarray,
    offsets: np.ndarray,
    stop: float,
    transmittances: np.ndarray,
    weights: np.ndarray,
) -> None:
    for ray in range(len(offsets) - 1):
        transmittance = np.float32(1)
        for sample in range(offsets[ray], offsets[ray + 1]):
            passed = transmittance * (np.float32(1) - alphas[sample])
            if passed < stop:
                weights[sample] = transmittance
                break
            transmittances[sample] = transmittance
            weights[sample] = transmittance * alphas[sample]
            transmittance = passed


@kernel
def _backward(
    alphas: np.ndarray,
    offsets: np.ndarray,
    transmittances: np.ndarray,
    weight_gradient: np.ndarray,
    alpha_gradient: np.ndarray,
) -> None:
    """`transmittances` is 0 from the closing sample on, whose alphas do not matter."""
    for ray in range(len(offsets) - 1):
        behind = 0.0  # the gradient of the transmittance just past this sample
        for sample in range(offsets[ray + 1] - 1, offsets[ray] - 1, -1):
            if transmittances[sample]:
                difference = weight_gradient[sample] - behind
                alpha_gradient[sample] = transmittances[sample] * difference
                behind += alphas[sample] * difference
            else:
                behind = weight_gradient[sample]


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, alphas: Tensor, offsets: Tensor, stop: float) -> Tensor:
        transmittances = torch.zeros_like(alphas)
        weights = torch.zeros_like(alphas)

        def work(first: int, end: int) -> None:
            rays = array(offsets)[first : end + 1]
            _forward(array(alphas), rays, np.float32(stop), array(transmittances), array(weights))

        run_ranges(work, len(offsets) - 1, _RAYS_PER_TASK)
        context.save_for_backward(alphas, offsets, transmittances)
        return weights

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        alphas, offsets, transmittances = map(array, context.saved_tensors)
        weight_gradient = array(gradient.contiguous())
        alpha_gradient = torch.zeros(len(alphas))

        def work(first: int, end: int) -> None:
            rays = offsets[first : end + 1]
            _backward(alphas, rays, transmittances, weight_gradient, array(alpha_gradient))

        run_ranges(work, len(offsets) - 1, _RAYS_PER_TASK)
        return alpha_gradient, None, None


composite = _Composite.apply
