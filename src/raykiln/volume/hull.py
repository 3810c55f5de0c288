"""Where a scene can have anything at all: inside its silhouettes, or at least in view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.data.pixels import PixelStore
from raykiln.data.tiles import TILE
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, as_vector, cross_box, expand
from raykiln.geometry.camera import Camera, CameraStack
from raykiln.runtime.threads import run_ranges
from raykiln.sampling.scales import shrink_factors
from raykiln.volume.tangency import disagreement

_COARSE = 32
"""Cubes are carved at about this resolution first, then only their survivors are split."""
_CHUNK = 30_000
"""Points at once: they stay in cache, and PyTorch leaves them to one thread."""
_MOST_VIEWS = 64
"""More silhouettes than this would add time and take away little."""
_WITNESSES = (0.7, 0.5, 0.3, 0.1)
"""Shares of the views that must see a point, from the first that is tried to the least."""


def _centres(cells: Tensor, resolution: int, bounds: Bounds) -> Tensor:
    return bounds.to_world(expand((cells + 0.5) / resolution, bounds.shell))


def _split(mask: Tensor) -> Tensor:
    return mask.repeat_interleave(2, 0).repeat_interleave(2, 1).repeat_interleave(2, 2)


def _in_picture(camera: Camera, x: Tensor, y: Tensor) -> Tensor:
    return (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)


class Silhouettes:
    def __init__(self, store: PixelStore, poses_are_rough: bool = False) -> None:
        """Silhouettes from rough poses would carve the subject itself, so they are grown."""
        # A smaller copy of a photo has the same silhouette, in coarser tiles.
        largest = np.flatnonzero(np.equal(shrink_factors([f.camera for f in store.frames]), 1))
        count = len(largest)
        numbers = largest[np.linspace(0, count - 1, min(count, _MOST_VIEWS)).round().astype(int)]
        masks = [(store.frames[n].camera, store.alpha_mask(n)) for n in numbers]
        self._views = [(camera, _gaps(mask)) for camera, mask in masks]
        self._grown = self._views
        if poses_are_rough:
            angle = disagreement(masks)
            self._grown = [(camera, _gaps(mask, angle * camera.fx)) for camera, mask in masks]

    def carve(self, bounds: Bounds, resolution: int) -> Tensor:
        """A cube over the bounds: the share of the views that see each cell, or 0 if one of them
        sees it outside its silhouette."""
        if resolution <= _COARSE or resolution % 2:
            shares = torch.ones((resolution,) * 3)
        else:
            shares = _split(self.carve(bounds, resolution // 2))
        cells = shares.nonzero()
        radius = math.sqrt(3) * bounds.radius / resolution

        def witness(start: int, stop: int) -> None:
            part = cells[start:stop].T.contiguous()
            shares[part.unbind()] = self._witness(_centres(part.T, resolution, bounds), radius)

        run_ranges(witness, len(cells), _CHUNK)
        return shares

    def _tile_size(self, bounds: Bounds) -> float:
        """What a tile typically covers at the box's centre, in world units."""
        pixels = [np.linalg.norm(c.position - bounds.centre) / c.fx for c, _ in self._views]
        return TILE * float(np.median(pixels))

    def _witness(self, points: Tensor, radius: float) -> Tensor:
        views, clearance = torch.zeros(2, len(points))
        for camera, gaps in self._grown:
            x, y, depth = camera.project(points)
            seen = _in_picture(camera, x, y)
            tile = (y / TILE).int() * gaps.shape[1] + (x / TILE).int()
            gap = gaps.view(-1).index_select(0, tile * seen) * seen
            clearance.clamp_min_(gap * depth / max(camera.fx, camera.fy))
            views += seen
        shares = views / len(self._views)
        # A ball off the axis covers more pixels than one on it: hence the 1.5.
        return shares.masked_fill_((clearance > 1.5 * radius) | (shares < _WITNESSES[-1]), 0)

    def fit_inside(self, bounds: Bounds) -> bool:
        """Whether the box lies behind every silhouette, to within a tile."""
        slack = self._tile_size(bounds)
        low, high = torch.tensor(bounds.low) - slack, torch.tensor(bounds.high) + slack
        for camera, gaps in self._views:
            x, y = (gaps == 0).nonzero().flip(1).T * TILE + TILE / 2
            rays = CameraStack([camera]).rays(torch.zeros(len(x), dtype=torch.int32), x, y)
            enter, leave = cross_box(*rays, low, high)
            if (leave <= enter).any():
                return False
        return True


def _gaps(covered: np.ndarray, margin: float = 0.0) -> Tensor:
    """For each tile, the least number of pixels between it and the subject, less `margin`."""
    grown = torch.from_numpy(covered)[None].float()
    gaps = 1 - grown
    for _ in range(12 + int(margin / TILE)):
        grown = torch.nn.functional.max_pool2d(grown, 3, stride=1, padding=1)
        gaps += TILE * (1 - grown)
    return (gaps[0] - margin).clamp_min(0)


def fit_bounds(silhouettes: Silhouettes, bounds: Bounds) -> Bounds | None:
    """The box round the silhouettes' hull. None if they do not enclose a subject.

    Space that few views see is hardly carved, so it is taken in only if the silhouettes need it.
    """
    cube = Bounds.around(bounds.centre, 2 * bounds.radius)
    resolution = 128
    shares = silhouettes.carve(cube, resolution)
    if not shares.any():
        raise RaykilnError(
            "No point lies inside the silhouettes of all the images. Either an image is wholly "
            "transparent, or the poses are wrong: `raykiln inspect` draws them."
        )
    for least in _WITNESSES:
        cells = (shares >= least * shares.max()).nonzero()
        low, high = cells.amin(0), cells.amax(0) + 1
        if low.min() == 0 or high.max() == resolution:
            return None
        corners = cube.to_world(torch.stack([low, high]).double() / resolution * 2 - 1)
        fitted = Bounds(as_vector(corners[0]), as_vector(corners[1]))
        if silhouettes.fit_inside(fitted):
            return fitted
    return None


class Hull(NamedTuple):
    silhouettes: Silhouettes
    bounds: Bounds
    """The box round it."""


def find_hull(store: PixelStore, bounds: Bounds, poses_are_rough: bool = False) -> Hull | None:
    """None unless the images have silhouettes that enclose a subject."""
    if not store.has_alpha:
        return None
    silhouettes = Silhouettes(store, poses_are_rough)
    fitted = fit_bounds(silhouettes, bounds)
    return Hull(silhouettes, fitted) if fitted else None


def cells_in_view(cameras: Sequence[Camera], bounds: Bounds, resolution: int) -> Tensor:
    """A boolean cube: the cells that a camera sees. Others would keep their untrained fog."""
    coarse = resolution // 2
    mask = torch.zeros((coarse,) * 3, dtype=torch.bool)
    unseen = (~mask).nonzero()
    points = _centres(unseen, coarse, bounds)
    for camera in cameras:
        seen = _in_picture(camera, *camera.project(points)[:2])
        mask[unseen[seen].unbind(1)] = True
        unseen = unseen[~seen]
        points = points[~seen]
    grown = torch.nn.functional.max_pool3d(mask[None].float(), 3, stride=1, padding=1)
    return _split(grown[0] > 0)
