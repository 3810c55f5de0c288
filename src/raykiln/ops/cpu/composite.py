from typing import Any

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu.jit import array, kernel
from raykiln.runtime.threads import run_ranges

_CHUNK = 4096


@kernel
def _forward(
    alphas: np.ndarray, offsets: np.ndarray, stop: float, arriving: np.ndarray, out: np.ndarray
) -> None:
    for ray in range(len(offsets) - 1):
        light = np.float32(1)
        for sample in range(offsets[ray], offsets[ray + 1]):
            passed = light * (np.float32(1) - alphas[sample])
            if passed < stop:
                out[sample] = light
                break
            arriving[sample], out[sample] = light, light * alphas[sample]
            light = passed


@kernel
def _backward(
    alphas: np.ndarray,
    offsets: np.ndarray,
    arriving: np.ndarray,
    upstream: np.ndarray,
    out: np.ndarray,
) -> None:
    """`arriving` is 0 from the closing sample on, whose alphas do not matter."""
    for ray in range(len(offsets) - 1):
        behind = 0.0  # the loss's slope for each unit of light that passes this sample
        for sample in range(offsets[ray + 1] - 1, offsets[ray] - 1, -1):
            if arriving[sample]:
                out[sample] = arriving[sample] * (upstream[sample] - behind)
                behind += alphas[sample] * (upstream[sample] - behind)
            else:
                behind = upstream[sample]


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, alphas: Tensor, offsets: Tensor, stop: float) -> Tensor:
        arriving, out = torch.zeros_like(alphas), torch.zeros_like(alphas)

        def work(first: int, last: int) -> None:
            rays = array(offsets)[first : last + 1]
            _forward(array(alphas), rays, np.float32(stop), array(arriving), array(out))

        run_ranges(work, len(offsets) - 1, _CHUNK)
        context.save_for_backward(alphas, offsets, arriving)
        return out

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        alphas, offsets, arriving = map(array, context.saved_tensors)
        slopes, out = array(upstream.contiguous()), torch.zeros(len(alphas))

        def work(first: int, last: int) -> None:
            _backward(alphas, offsets[first : last + 1], arriving, slopes, array(out))

        run_ranges(work, len(offsets) - 1, _CHUNK)
        return out, None, None


composite = _Composite.apply
