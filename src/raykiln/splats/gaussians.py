"""A set of 3D Gaussians, with the parameters of Kerbl et al. 2023 (3D Gaussian Splatting)."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from raykiln.protocols import SceneInfo


@dataclass(frozen=True, eq=False)
class Splats:
    """N splats, as float32 tensors on one device."""

    means: Tensor
    """(N, 3)"""
    log_scales: Tensor
    """(N, 3): the natural logarithms of the standard deviations along the splat's own axes."""
    rotations: Tensor
    """(N, 4): unit quaternions (w, x, y, z) that turn the splat's axes into the world's."""
    opacity_logits: Tensor
    """(N,)"""
    sh: Tensor
    """(N, terms, 3), with 1, 4, 9 or 16 terms: the colour is 0.5 + Σ basis(direction) × sh."""
    antialiased: bool = False
    """Whether a splat fades by as much as the 0.3-pixel dilation spreads it (Mip-Splatting)."""

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    def select(self, index: Tensor | slice) -> Self:
        """The splats that a mask, a list of numbers or a slice picks."""
        return dataclasses.replace(
            self,
            means=self.means[index],
            log_scales=self.log_scales[index],
            rotations=self.rotations[index],
            opacity_logits=self.opacity_logits[index],
            sh=self.sh[index],
        )


@dataclass(frozen=True, eq=False)
class SplatScene:
    """Splats in the data set's world, with what is known of the scene that they show."""

    splats: Splats
    scene_info: SceneInfo
