"""Spherical Gaussians as a basis for colour: Yu et al. 2021, "PlenOctrees".

All points share the lobes. Lobe i is exp(λᵢ (μᵢ · d - 1)), with sharpness λ and unit axis μ.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from raykiln.geometry.lobes import lobe_basis
from raykiln.geometry.sphere import sphere_directions

_SHARPNESS_PER_LOBE = 0.2
"""Evenly spread lobes then overlap enough to sum to a nearly even colour."""


class Lobes(nn.Module):
    """They start evenly spread, and stay so unless they are `learnt`."""

    log_sharpness: Tensor
    axes: Tensor

    def __init__(self, count: int, learnt: bool) -> None:
        super().__init__()
        # A single lobe is all but constant.
        sharpness = torch.full((count, 1), max(_SHARPNESS_PER_LOBE * (count - 1), 1e-3))
        for name, value in ("log_sharpness", sharpness.log()), ("axes", sphere_directions(count)):
            if learnt:
                self.register_parameter(name, nn.Parameter(value))
            else:
                self.register_buffer(name, value)

    def rows(self) -> Tensor:
        """(count, 4): λ and μ, as an octree stores them."""
        return torch.cat([self.log_sharpness.exp(), normalize(self.axes)], dim=1)

    def colour(self, coefficients: Tensor, directions: Tensor) -> Tensor:
        """RGB (N, 3) from coefficients (N, 3, count), seen along `directions` (N, 3)."""
        basis = lobe_basis(self.rows(), directions)
        return torch.sigmoid((coefficients * basis[:, None]).sum(-1))
