"""Tuning by autograd: the rays' gradients are summed, then each leaf that they hit moves once."""

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.trace import GROUP_TERMS, TraceTree, trace
from raykiln.ops.trace_descend import Rates, errors
from raykiln.runtime.devices import Backend


def descend(
    tree: TraceTree, moments: Tensor, rays: Rays, goals: Tensor, rates: Rates, backend: Backend
) -> None:
    density, colour = tree.density.detach().requires_grad_(), tree.colour.detach().requires_grad_()
    with torch.enable_grad():
        sums = trace(tree._replace(density=density, colour=colour), rays, backend)
        weights = sums.new_tensor([1, 1, 1, rates.opacity_weight])
        loss = (weights * errors(sums, goals).square()).sum() / 2
    by_density, by_colour = torch.autograd.grad(loss, [density, colour])
    leaves = ((by_density != 0) | by_colour.flatten(1).any(1)).nonzero()[:, 0]
    by_log_density, by_colour = by_density[leaves] * tree.density[leaves], by_colour[leaves]
    squares = by_colour[..., :-1].unflatten(-1, (GROUP_TERMS, 3)).square().sum((1, 2))
    squares = torch.column_stack([squares, by_log_density.square()])
    moments[leaves] = moments[leaves] * rates.decay + squares
    gains = (moments[leaves] + rates.floor**2).rsqrt()
    channels = torch.arange(16, device=gains.device) % 3
    tree.colour[leaves] -= rates.colour * by_colour * gains[:, None, channels]
    tree.density[leaves] *= torch.exp(-rates.density * by_log_density * gains[:, 3])
