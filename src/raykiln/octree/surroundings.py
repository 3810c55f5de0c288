"""What a field shows outside a tree's box: along single rays, and painted as a panorama."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from raykiln.geometry.bounds import Bounds, as_vector, cross_box, reach
from raykiln.geometry.camera import Camera, Rays
from raykiln.octree.panorama import Panorama, landing
from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.tree import Octree
from raykiln.protocols import Traced, Volume
from raykiln.runtime.progress import track

_PROBE_SIDE = 32
_MOST_GROWTH = 2.0
_STRAY_FRACTION = 0.005

_RAYS = 4_000_000
_MOST_ROWS = 1024
_TRIAL_RAYS = 500_000
_TRIAL_RADII = tuple(2 ** (power / 3) for power in (*range(9), 12, 24))
"""In radii of the box."""
_BLUR_WEIGHT = 8
"""In rays. It takes several to average out the views' disagreement."""
_HIDDEN_WEIGHT = 1e-3
"""Rays that end in the tree say little of what is behind it, but may be all that there is."""
_SURE_WEIGHT = 0.5
_LEAST_CHANCE = 1 / 32


def grown_box(model: Volume, cameras: Sequence[Camera]) -> Bounds:
    """The subject's box, grown over the surfaces near it, which a panorama would blur."""
    box = model.scene_info.bounds
    surfaces = []
    for camera in cameras:
        rays = camera.resized(_PROBE_SIDE, _PROBE_SIDE).rays(model.compute.device)
        _, opacity, distance = model.trace(rays)
        points = rays.origins + rays.directions * (distance / opacity)[:, None]
        surfaces.append(
            points[(opacity > 0.5) & (reach(box.to_local(points))[:, 0] < _MOST_GROWTH)]
        )
    if not len(points := torch.cat(surfaces).cpu()):
        return box
    low, high = np.quantile(points, [_STRAY_FRACTION, 1 - _STRAY_FRACTION], axis=0)
    return Bounds(as_vector(np.minimum(low, box.low)), as_vector(np.maximum(high, box.high)))


def _crossing(box: Bounds, rays: Rays) -> tuple[Tensor, Tensor]:
    """All of a ray that misses the box counts as behind it."""
    low, high = rays.origins.new_tensor(box.low), rays.origins.new_tensor(box.high)
    enter, leave = cross_box(*rays, low, high)
    return enter * (leave > enter), leave * (leave > enter)


def in_front(model: Volume, box: Bounds, rays: Rays) -> Traced:
    return model.trace(rays, far=_crossing(box, rays)[0])


def behind(model: Volume, box: Bounds, rays: Rays) -> Tensor:
    """sRGB (N, 3), over white."""
    traced = model.trace(rays, near=_crossing(box, rays)[1])
    return traced.colour + 1 - traced.opacity[:, None]


def paint_panorama(model: Volume, tree: Octree, cameras: Sequence[Camera]) -> Panorama:
    """The mean of what the cameras' rays see behind the box, where each lands on a sphere.

    The sphere is the one on which the views agree best, which is about as far as the background.
    """
    renderer = OctreeRenderer(tree, model.compute)
    box = tree.box
    zoom = min(math.sqrt(_RAYS / sum(camera.width * camera.height for camera in cameras)), 1)
    columns = []
    for camera in track(cameras, "Painting the panorama"):
        size = math.ceil(camera.width * zoom), math.ceil(camera.height * zoom)
        rays = camera.resized(*size).rays(model.compute.device)
        weights = 1 - renderer.trace(rays).opacity + _HIDDEN_WEIGHT
        # Unseen space is slow fog, so the rays that weigh little are thinned out, and reweighted.
        chances = (weights / _SURE_WEIGHT).clamp(_LEAST_CHANCE, 1)
        kept = chances.cumsum(0).ceil().diff(prepend=chances.new_zeros(1)).nonzero()[:, 0]
        rays = rays.select(kept)
        weights = (weights / chances)[kept]
        columns.append([part.cpu() for part in (*rays, behind(model, box, rays), weights)])
    origins, directions, colours, weights = (torch.cat(part) for part in zip(*columns, strict=True))
    rays = Rays(origins, directions)
    rows = 2 ** max(round(math.log2(math.pi * zoom * max(camera.fx for camera in cameras))), 3)
    rows = min(rows, _MOST_ROWS)

    def disagreement(sphere: Tensor) -> float:
        some = slice(None, None, len(origins) // _TRIAL_RAYS + 1)
        sums = _accumulate(rays.select(some), colours[some], weights[some], sphere, rows // 4)
        return -float((sums[:3].square().sum(0) / sums[3].clamp_min(1e-12)).sum())

    spheres = [torch.tensor([*box.centre, box.radius * far]).float() for far in _TRIAL_RADII]
    sphere = min(spheres, key=disagreement)
    picture = _fill_gaps(_accumulate(rays, colours, weights, sphere, rows))
    pixels = picture.clamp(0, 1).mul(255).round().to(torch.uint8)
    return Panorama(pixels.permute(1, 2, 0).contiguous(), sphere)


def _accumulate(rays: Rays, colours: Tensor, weights: Tensor, sphere: Tensor, rows: int) -> Tensor:
    """(4, rows, 2 rows): the weighted sum of the colours in each texel, and of the weights."""
    u, v = landing(rays, sphere)
    texels = (v * rows).long().clamp(0, rows - 1) * 2 * rows + (u * 2 * rows).long() % (2 * rows)
    sums = [torch.bincount(texels, weights * channel, 2 * rows**2) for channel in (*colours.T, 1)]
    return torch.stack(sums).view(4, rows, -1)


def _fill_gaps(sums: Tensor) -> Tensor:
    """(3, H, W): mean colours. Texels that few rays reached lean on a blurrier picture."""
    if sums.shape[1] == 1:
        return (sums[:3].sum((1, 2)) / sums[3].sum())[:, None, None].expand(3, *sums.shape[1:])
    blurred = _fill_gaps(4 * avg_pool2d(sums, 2))
    blurred = interpolate(blurred[None], scale_factor=2, mode="bilinear")[0]
    return (sums[:3] + _BLUR_WEIGHT * blurred) / (sums[3] + _BLUR_WEIGHT)
