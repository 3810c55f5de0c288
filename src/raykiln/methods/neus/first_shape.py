"""The distance with which training starts: that of the shape which the guide has found.

NeuS starts from a sphere, and spends most of its time carving it. A density field finds the rough
shape, thin parts and hollows included, in seconds. Its depth maps vote on each cell of a grid, as
in Curless and Levoy, "A Volumetric Method for Building Complex Models" (1996).
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, expand, reach
from raykiln.geometry.camera import Camera
from raykiln.methods.neus.field import SurfaceField
from raykiln.ops.hashgrid import FEATURES
from raykiln.protocols import Volume
from raykiln.runtime.threads import run_ranges

_VIEWS = 40
_COARSE = 4
"""Blocks of this many cells a side vote first. Only those near a surface are then split."""
_TRUNCATION_CELLS = 2.5
_HIDDEN_VOTE = 0.05
"""That a cell is solid, from a view in which it lies far behind a surface."""
_CLEARANCE = 0.3
"""Nothing is solid this near a camera, as a fraction of the camera's distance from the centre."""
_BALL_RADIUS = 0.08
"""In the unit cube."""
_COLOUR_SPREAD = 0.06
_BLUR_CELLS = 0.8
_FITTED_CELLS = 4
"""A fine level is fitted only this near the surface, since it has no room for the rest."""
_POINTS_PER_TASK = 30_000


class _DepthMap(NamedTuple):
    camera: Camera
    depths: Tensor
    """(H·W,), infinite where the view is clear."""
    colours: Tensor

    def look_at(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each point's pixel, how far it is in front of the surface, and whether it is in view."""
        camera = self.camera
        x, y, z = camera.project(points)
        seen = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
        pixels = (y.int() * camera.width + x.int()) * seen
        return pixels, self.depths.index_select(0, pixels) - z, seen


def first_distances(guide: Volume, bounds: Bounds, resolution: int) -> Tensor:
    """A cube [x, y, z] of signed distances, at the centres of cells over the unit cube."""
    cameras = paths.thumbnails(guide.scene_info.cameras, _VIEWS, (5 * resolution // 4) ** 2)
    maps = [_depth_map(guide, camera) for camera in cameras]
    coarse = resolution // _COARSE
    votes = _is_solid(maps, _world_points(_centres(coarse), bounds), bounds, coarse)
    blocks = votes.view(coarse, coarse, coarse).numpy()
    is_mixed = ndimage.maximum_filter(blocks, 3) != ndimage.minimum_filter(blocks, 3)
    solid = _split(blocks)
    points = _world_points(_centres(resolution), bounds)
    # A thin part can pass between the blocks' centres, but the guide knows where it has density.
    doubtful = _split(is_mixed) | guide.occupied(points.to(guide.compute.device)).cpu()
    solid[doubtful] = _is_solid(maps, points[doubtful], bounds, resolution)
    if not bounds.unbounded:
        filling = _pits(solid.view((resolution,) * 3).numpy())
        solid[filling] = _could_be_solid(maps, points[filling])
        low, high = points.new_tensor([bounds.low, bounds.high])
        solid &= ((points > low) & (points < high)).all(1)
    return _distances(solid.view((resolution,) * 3).numpy(), bounds.unbounded)


def _depth_map(guide: Volume, camera: Camera) -> _DepthMap:
    picture = guide.render(camera)
    depths = np.where(picture.opacity > 0.5, picture.depth, np.float32(np.inf))
    colours = torch.from_numpy(picture.colour).reshape(-1, 3)
    return _DepthMap(camera, torch.from_numpy(depths).flatten(), colours)


def _centres(resolution: int) -> Tensor:
    along = (torch.arange(resolution) + 0.5) / resolution
    return torch.cartesian_prod(along, along, along)


def _world_points(unit: Tensor, bounds: Bounds) -> Tensor:
    return bounds.to_world(expand(unit, bounds.shell))


def _split(blocks: np.ndarray) -> Tensor:
    return torch.from_numpy(blocks.repeat(_COARSE, 0).repeat(_COARSE, 1).repeat(_COARSE, 2).ravel())


def _is_solid(maps: list[_DepthMap], points: Tensor, bounds: Bounds, resolution: int) -> Tensor:
    """bool (N,). What no view has in its picture is empty."""
    cell = 2 * (1 + bounds.shell) * bounds.radius / resolution
    solid = torch.empty(len(points), dtype=torch.bool)

    def vote(start: int, stop: int) -> None:
        part = points[start:stop]
        truncation = _TRUNCATION_CELLS * cell * reach(bounds.to_local(part))[:, 0].square()
        emptiness = torch.zeros(len(part))
        for depth_map in maps:
            _, leads, seen = depth_map.look_at(part)
            leads /= truncation
            emptiness += leads.clamp_max(1).masked_fill_(leads < -1, -_HIDDEN_VOTE) * seen
        for camera, *_ in maps if bounds.unbounded else []:
            clearance = _CLEARANCE * np.linalg.norm(camera.position - bounds.centre)
            emptiness[(part - part.new_tensor(camera.position)).norm(dim=1) < clearance] = 1
        solid[start:stop] = emptiness < 0

    run_ranges(vote, len(points), _POINTS_PER_TASK)
    return solid


def _pits(solid: np.ndarray) -> Tensor:
    """bool (N,): the empty cells that a large ball cannot reach.

    A density field digs pits into plain or shiny surfaces. Nothing in the photos would ask training
    to fill them.
    """
    radius = round(_BALL_RADIUS * len(solid))
    centres = ndimage.distance_transform_edt(~np.pad(solid, radius)) > radius
    unreached = ndimage.distance_transform_edt(~centres) > radius
    inner = (slice(radius, -radius),) * 3
    return torch.from_numpy((unreached[inner] & ~solid).ravel())


def _could_be_solid(maps: list[_DepthMap], points: Tensor) -> Tensor:
    """Whether each point is inside every silhouette, and has one colour from all views of it.

    This is the test of Kutulakos and Seitz, "A Theory of Shape by Space Carving" (2000).
    """
    inside = torch.ones(len(points), dtype=torch.bool)
    views = torch.full((len(points), 1), 1e-6)
    sums, squares = torch.zeros(2, len(points), 3)
    for depth_map in maps:
        pixels, leads, seen = depth_map.look_at(points)
        inside &= ~(seen & leads.isinf())
        is_visible = (seen & (leads > 0))[:, None]
        colours = depth_map.colours.index_select(0, pixels) * is_visible
        views += is_visible
        sums += colours
        squares += colours.square()
    variances = squares / views - (sums / views).square()
    return inside & (variances.mean(1) < _COLOUR_SPREAD**2)


def _distances(solid: np.ndarray, is_enclosed: bool) -> Tensor:
    """An unbounded scene is enclosed in a solid shell, on which its sky is painted."""
    empty = np.pad(~solid[1:-1, 1:-1, 1:-1], 1, constant_values=not is_enclosed)
    hollows, count = ndimage.label(empty)
    if empty.all() or not count:
        raise RaykilnError(
            "No surface was found to start from. Train for longer, and check the poses and any "
            "--box with `raykiln inspect`."
        )
    empty = hollows == np.bincount(hollows.ravel())[1:].argmax() + 1  # the rest are bubbles
    outside = ndimage.distance_transform_edt(empty) - 0.5
    inside = ndimage.distance_transform_edt(~empty) - 0.5
    cells = np.where(empty, outside, -inside).astype(np.float32)
    return torch.from_numpy(ndimage.gaussian_filter(cells, _BLUR_CELLS) / len(cells))


def fit_distances(field: SurfaceField, distances: Tensor) -> None:
    """Set the open levels, coarse to fine, each to the local mean of what is still missing."""
    resolution = len(distances)
    distances = distances.to(field.table.device)
    centres = _centres(resolution).to(distances.device).view(*distances.shape, 3)
    is_near = distances.abs() < _FITTED_CELLS / resolution
    for level, cells in enumerate(field.layout.rows[: field.recipe.open_levels(0), 0].tolist()):
        stride = 2 * resolution // (3 * cells)
        if stride > 1 or not level:
            chosen = (slice(stride // 2, None, max(stride, 1)),) * 3
            _fit_level(field, level, centres[chosen].reshape(-1, 3), distances[chosen].flatten())
        else:
            _fit_level(field, level, centres[is_near], distances[is_near])


def _fit_level(field: SurfaceField, level: int, points: Tensor, targets: Tensor) -> None:
    """The encoding's backward pass gives each entry's trilinear sum of errors, and of ones."""
    reading = field.read(points, through_table=True)
    values = torch.zeros_like(reading.features)
    values[:, level * FEATURES] = targets - reading.distances.detach()
    values[:, level * FEATURES + 1] = 1
    (scattered,) = torch.autograd.grad(reading.features, field.table, values)
    *_, start, count = field.layout.rows[level].tolist()
    sums, weights = scattered[start : start + count, :2].T
    change = sums / weights.clamp_min(0.1) / field.gains[level]
    field.table.detach()[start : start + count, 0] += change
