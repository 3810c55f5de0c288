"""Tuning by autograd: the rays' gradients are summed, then each leaf that they hit moves once."""

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.trace import GROUP_TERMS, TraceTree, trace
from raykiln.ops.trace_descend import Rates, errors
from raykiln.runtime.devices import Backend


def descend(
    tree: TraceTree, moments: Tensor, rays: Rays, targets: Tensor, rates: Rates, backend: Backend
) -> None:
    density = tree.density.detach().requires_grad_()
    colour = tree.colour.detach().requires_grad_()
    with torch.enable_grad():
        sums = trace(tree._replace(density=density, colour=colour), rays, backend)
        weights = sums.new_tensor([1, 1, 1, rates.opacity_weight])
        loss = (weights * errors(sums, targets).square()).sum() / 2
    density_gradient, colour_gradient = torch.autograd.grad(loss, [density, colour])
    leaves = ((density_gradient != 0) | colour_gradient.flatten(1).any(1)).nonzero()[:, 0]
    log_density_gradient = density_gradient[leaves] * tree.density[leaves]
    colour_gradient = colour_gradient[leaves] * rates.colour_gain
    squares = colour_gradient[..., :-1].unflatten(-1, (GROUP_TERMS, 3)).square().sum((1, 2))
    squares = torch.column_stack([squares, log_density_gradient.square()])
    moments[leaves] = moments[leaves] * rates.decay + squares
    scales = (moments[leaves] + rates.floor**2).rsqrt()
    channels = torch.arange(16, device=scales.device) % 3
    tree.colour[leaves] -= rates.colour * colour_gradient * scales[:, None, channels]
    tree.density[leaves] *= torch.exp(-rates.density * log_density_gradient * scales[:, 3])
