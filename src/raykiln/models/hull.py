"""Where a scene can have anything at all: inside its silhouettes, or at least in view."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raykiln.data.pixels import PixelStore
from raykiln.data.tiles import TILE
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, as_vector, expand
from raykiln.geometry.camera import Camera

_COARSE = 32
"""Cubes are carved at about this resolution first, then only their survivors are split."""
_MOST_VIEWS = 64
"""More silhouettes than this would add time and take away little."""
_WITNESSES = 0.25
"""The share of the views that must see a point inside their silhouettes."""


def _centres(cells: Tensor, resolution: int, bounds: Bounds) -> Tensor:
    return bounds.to_world(expand((cells + 0.5) / resolution, bounds.shell))


def _split(mask: Tensor) -> Tensor:
    return mask.repeat_interleave(2, 0).repeat_interleave(2, 1).repeat_interleave(2, 2)


def _in_picture(camera: Camera, x: Tensor, y: Tensor) -> Tensor:
    return (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)


class Silhouettes:
    def __init__(self, store: PixelStore) -> None:
        count = len(store.frames)
        numbers = np.linspace(0, count - 1, min(count, _MOST_VIEWS)).round().astype(int)
        self._views = [(store.frames[n].camera, _tiles_to_subject(store, n)) for n in numbers]

    def carve(self, bounds: Bounds, resolution: int) -> Tensor:
        """A boolean cube over the bounds: the cells that no silhouette rules out."""
        if resolution <= _COARSE or resolution % 2:
            mask = torch.ones((resolution,) * 3, dtype=torch.bool)
        else:
            mask = _split(self.carve(bounds, resolution // 2))
        cells = mask.nonzero()
        radius = math.sqrt(3) * bounds.radius / resolution
        mask[cells.unbind(1)] = self._allow(_centres(cells, resolution, bounds), radius)
        return mask

    def _allow(self, points: Tensor, radius: float) -> Tensor:
        """Which balls overlap the silhouette in every view that sees them, and in enough views."""
        alive, witnesses = torch.arange(len(points)), torch.zeros(len(points))
        allowed = torch.zeros(len(points), dtype=torch.bool)
        for camera, gaps in self._views:
            x, y, depth = camera.project(points)
            seen = _in_picture(camera, x, y)
            tile = (y / TILE).int() * gaps.shape[1] + (x / TILE).int()
            gap = gaps.view(-1).index_select(0, torch.where(seen, tile, 0))
            # A ball off the axis covers more pixels than one on it: hence the 1.5.
            outside = seen & (gap * depth > 1.5 * radius * max(camera.fx, camera.fy))
            witnesses += seen
            if outside.any():
                kept = (~outside).nonzero()[:, 0]
                points, alive, witnesses = (
                    v.index_select(0, kept) for v in (points, alive, witnesses)
                )
        allowed[alive] = witnesses >= _WITNESSES * len(self._views)
        return allowed


def _tiles_to_subject(store: PixelStore, frame: int) -> Tensor:
    """For each tile, the least number of pixels between it and the subject."""
    covered = torch.from_numpy(store.alpha_mask(frame))[None].float()
    gaps = torch.zeros_like(covered)
    for _ in range(12):
        covered = torch.nn.functional.max_pool2d(covered, 3, stride=1, padding=1)
        gaps += TILE * (1 - covered)
    return gaps[0]


def fit_bounds(silhouettes: Silhouettes, bounds: Bounds) -> Bounds | None:
    """The box round the silhouettes' hull. None if they do not enclose a subject."""
    cube, resolution = Bounds.around(bounds.centre, 2 * bounds.radius), 128
    cells = silhouettes.carve(cube, resolution).nonzero()
    if not len(cells):
        raise RaykilnError(
            "No point lies inside the silhouettes of all the images. Either an image is wholly "
            "transparent, or the poses are wrong: `raykiln inspect` draws them."
        )
    low, high = cells.amin(0), cells.amax(0) + 1
    if low.min() == 0 or high.max() == resolution:
        return None
    corners = cube.to_world(torch.stack([low, high]).double() / resolution * 2 - 1)
    return Bounds(as_vector(corners[0]), as_vector(corners[1]))


def cells_in_view(cameras: Sequence[Camera], bounds: Bounds, resolution: int) -> Tensor:
    """A boolean cube: the cells that a camera sees. Others would keep their untrained fog."""
    coarse = resolution // 2
    mask = torch.zeros((coarse,) * 3, dtype=torch.bool)
    unseen = (~mask).nonzero()
    points = _centres(unseen, coarse, bounds)
    for camera in cameras:
        seen = _in_picture(camera, *camera.project(points)[:2])
        mask[unseen[seen].unbind(1)] = True
        unseen, points = unseen[~seen], points[~seen]
    grown = torch.nn.functional.max_pool3d(mask[None].float(), 3, stride=1, padding=1)
    return _split(grown[0] > 0)
