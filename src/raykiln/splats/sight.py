"""How much the photos see of each splat."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from raykiln.geometry import paths
from raykiln.splats.renderer import SplatRenderer
from raykiln.splats.rounding import Rounding

_MOST_CAMERAS = 100
_PIXELS = 400 * 400
_DIRECTIONS = 4096


class Sight(NamedTuple):
    weights: Tensor
    """(N,): each splat's blend weight, summed over the pixels of the photos."""
    views: Tensor
    """(N,): how many photos see it. One that sees only a little of it counts for as little."""

    @classmethod
    def measure(cls, model: SplatRenderer) -> Self:
        """The model must have cameras."""
        means = model.scene.splats.means.cpu()
        weights = torch.zeros(len(means))
        seen_areas = torch.zeros(len(means))
        peak_areas = torch.zeros(len(means))
        for camera in paths.thumbnails(model.scene_info.cameras, _MOST_CAMERAS, _PIXELS):
            pixels = model.importance([camera])
            squared_distances = (means - means.new_tensor(camera.position)).square().sum(1)
            areas = pixels * squared_distances / (camera.fx * camera.fy)
            weights += pixels
            seen_areas += areas
            torch.maximum(peak_areas, areas, out=peak_areas)
        return cls(weights, seen_areas / peak_areas.clamp_min(1e-30))

    def select(self, index: Tensor) -> Self:
        return type(self)(self.weights[index], self.views[index])

    def rounding(self, model: SplatRenderer) -> Rounding:
        means = model.scene.splats.means.cpu()
        eyes = means.new_tensor(np.array([camera.position for camera in model.scene_info.cameras]))
        generator = torch.Generator().manual_seed(0)
        splats, cameras = (
            torch.randint(len(points), (_DIRECTIONS,), generator=generator)
            for points in (means, eyes)
        )
        return Rounding(self.weights, normalize(means[splats] - eyes[cameras]))
