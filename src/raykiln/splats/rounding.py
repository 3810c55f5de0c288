"""What a writer needs in order to round splats where it shows least."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from raykiln.geometry.harmonics import sh_basis
from raykiln.splats.gaussians import Splats

_UNSEEN_WEIGHT = 0.03
"""How much the directions from which no photo was taken count, all together."""
_STEP_PER_WIDTH = 1 / 16


@dataclass(frozen=True, eq=False)
class Rounding:
    importance: Tensor
    """(N,): how much of the pictures each splat makes, in any unit."""
    directions: Tensor | None = None
    """(M, 3): a sample of the unit directions along which splats are seen. None is all alike."""
    coarseness: float = 1.0
    """Larger values make a smaller file, in the formats that are entropy coded."""

    @classmethod
    def by_footprint(cls, splats: Splats) -> Self:
        """For splats that no camera has weighed: opacity times the largest cross-section."""
        log_area = splats.log_scales.sum(1) - splats.log_scales.amin(1)
        return cls(splats.opacity_logits.sigmoid() * log_area.clamp(-60, 60).exp())

    def select(self, index: Tensor | slice) -> Self:
        return dataclasses.replace(self, importance=self.importance[index])

    def relative_importance(self) -> Tensor:
        """(N,): as a multiple of the median, within limits that keep sums of it sound."""
        median = self.importance.median().clamp_min(1e-30)
        return (self.importance / median).clamp(1e-3, 1e3)

    def position_step(self, scales: Tensor) -> float:
        """A step of position that is small beside nearly all the splats of these scales (N, 3)."""
        widths = scales.median(1).values.clamp(1e-12, 1e12).double()
        weights = self.relative_importance()
        # Moving a splat changes the picture by the distance over its width.
        typical = float((weights.sum() / (weights / widths**2).sum()).sqrt())
        return _STEP_PER_WIDTH * self.coarseness * max(typical, float(widths.median()) / 8)

    def sh_metric(self, terms: int) -> Tensor:
        """G (terms, terms): an error e in the coefficients is a mean squared colour error eᵀGe."""
        uniform = torch.eye(terms) / (4 * torch.pi)
        if self.directions is None:
            return uniform
        basis = sh_basis(self.directions, terms)
        return torch.lerp(basis.T @ basis / len(basis), uniform, _UNSEEN_WEIGHT)

    def refit_sh(self, sh: Tensor, higher: Tensor) -> Tensor:
        """The lower terms of `sh` (N, terms, 3) that best make up for changing the others.

        `higher` (N, K, 3) holds the new values of the last K terms.
        """
        lower = sh.shape[1] - higher.shape[1]
        metric = self.sh_metric(sh.shape[1])
        correction = torch.linalg.solve(metric[:lower, :lower], metric[:lower, lower:])
        return sh[:, :lower] + correction @ (sh[:, lower:] - higher)
