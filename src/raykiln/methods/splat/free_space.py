"""Space that the photos show to be empty: between a camera and what was matched, or the sky."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from raykiln.stereo.infill import Setting
from raykiln.stereo.matching import DepthMap
from raykiln.stereo.photos import STRIDE

_MARGIN = 1.1
"""Space is empty only up to a surface's depth divided by this."""
_FEWEST_WITNESSES = 2
_MOST_PHOTOS = 24


class FreeSpace(NamedTuple):
    projections: Tensor
    """(photos, 3, 4): from the world to a column and row of `depths`, homogeneous."""
    depths: Tensor
    """(photos, rows, columns): how far space is empty; 0 if that is unknown; -1 at the rim."""

    @classmethod
    def from_maps(cls, maps: Sequence[DepthMap], setting: Setting) -> Self:
        maps = maps[:: (len(maps) - 1) // _MOST_PHOTOS + 1]
        rows, columns = np.max([own.known.shape for own in maps], axis=0) + 2
        depths = np.full((len(maps), rows, columns), -1, np.float32)
        for own, inside in zip(maps, depths[:, 1:, 1:], strict=True):
            far = 1 / own.inverse_depths.clip(min=2 / setting.radius)
            # Neighbours count too, since a thing's outline is only known to within a node.
            empty = ndimage.minimum_filter(np.where(own.known | own.sky, far / _MARGIN, 0), 3)
            inside[: len(empty), : empty.shape[1]] = empty
        projections = np.array([_projection(own) for own in maps], np.float32)
        return cls(torch.from_numpy(projections), torch.from_numpy(depths))

    @classmethod
    def unknown(cls) -> Self:
        return cls(torch.empty(0, 3, 4), torch.empty(0, 1, 1))

    def contains(self, points: Tensor) -> Tensor:
        """bool (N,): whether a third of the photos that frame each point see through it."""
        points = points.T.contiguous()
        framed = torch.zeros_like(points[0], dtype=torch.int16)
        witnesses = torch.zeros_like(framed)
        _, rows, columns = self.depths.shape
        for projection, depths in zip(*(part.to(points.device) for part in self), strict=True):
            x, y, depth = torch.addmm(projection[:, 3:], projection[:, :3], points)
            depth.clamp_min_(1e-20)
            column = x.div_(depth).clamp_(0, columns - 1).int()
            row = y.div_(depth).clamp_(0, rows - 1).int()
            empty = depths.view(-1).index_select(0, column.add_(row, alpha=columns))
            framed += empty >= 0
            witnesses += empty > depth
        return (witnesses >= _FEWEST_WITNESSES) & (3 * witnesses >= framed)


def _projection(own: DepthMap) -> np.ndarray:
    camera = own.photo.camera
    # The first node's cell begins half a stride in, and comes after the rim.
    cx = camera.cx + STRIDE / 2
    cy = camera.cy + STRIDE / 2
    intrinsics = np.array([[camera.fx, 0, cx], [0, camera.fy, cy], [0, 0, STRIDE]]) / STRIDE
    return intrinsics @ np.linalg.inv(camera.world_from_camera)[:3]
