"""Depth maps of a box, rendered from a well-spread choice of the training cameras."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, cross_box
from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.sphere import sphere_directions
from raykiln.geometry.upright_box import UprightBox
from raykiln.outputs.mesh import depth_kernels
from raykiln.protocols import Croppable, Renderer, SceneInfo, Volume
from raykiln.runtime.progress import track
from raykiln.runtime.threads import run_ranges

_POINTS_PER_TASK = 4096
_INVENTED_SIZE = (1024, 1024)
_MOST_ZOOMED_PIXELS = 1_000_000


class Hits(NamedTuple):
    """Where a camera's rays end."""

    camera: Camera
    rays: Rays
    distance: Tensor
    """(N,) along each ray to what it hit; infinite if it is mostly clear."""

    def z_depth(self) -> Tensor:
        """(H, W), on the host."""
        depth = self.distance * _cosines(self.rays, self.camera)
        return depth.view(self.camera.height, self.camera.width).cpu()

    def points(self) -> Tensor:
        hit = self.distance.isfinite()
        origins, directions = self.rays.select(hit)
        return origins + self.distance[hit, None] * directions


class Votes(NamedTuple):
    """What the depth maps say of N points."""

    totals: np.ndarray
    """Weighted sums of the truncated signed distance, from -1 in the open to 1 under a surface."""
    weights: np.ndarray
    hidden: np.ndarray
    """How many views had a surface far in front of the point, and so gave it no vote."""


def viewpoints(scene_info: SceneInfo, most: int) -> list[Camera]:
    """Well-spread training cameras. Another tool's file has none, and gets a sphere of them."""
    if scene_info.cameras:
        return paths.spread_out(scene_info.cameras, most)[0]
    bounds = scene_info.bounds
    distance = 1.5 * np.linalg.norm(bounds.size)
    positions = bounds.centre + distance * sphere_directions(most).numpy()
    return [Camera.looking_at(at, bounds.centre, scene_info.up, _INVENTED_SIZE) for at in positions]


def pixel_span(camera: Camera, box: Bounds) -> float:
    """The width that one pixel covers at the box."""
    return max(float(np.linalg.norm(camera.position - box.centre)), box.radius) / camera.fx


def depth_cameras(
    sources: Sequence[Camera], box: Bounds, pixel: float
) -> tuple[list[Camera], float]:
    """Pinhole cameras whose pixels span `pixel` at the box, or are the photos' if those are larger.

    Also gives what their pixels do span.
    """
    cameras = []
    for source in sources:
        scale = min(pixel_span(source, box) / pixel, 1)
        size = (max(math.ceil(scale * side), 16) for side in (source.width, source.height))
        cameras.append(paths.pinhole(source, source.world_from_camera).resized(*size))
    return cameras, float(np.median([pixel_span(camera, box) for camera in cameras]))


def cropped_to(camera: Camera, corners: np.ndarray) -> Camera:
    """The part of a pinhole camera's picture that shows the box with these corners (8, 3)."""
    x, y, depth = camera.project(torch.from_numpy(corners))
    if depth.min() <= 0:
        return camera
    left = min(max(math.floor(x.min()) - 2, 0), camera.width - 2)
    top = min(max(math.floor(y.min()) - 2, 0), camera.height - 2)
    width = max(min(math.ceil(x.max()) + 2, camera.width) - left, 2)
    height = max(min(math.ceil(y.max()) + 2, camera.height) - top, 2)
    return dataclasses.replace(
        camera, width=width, height=height, cx=camera.cx - left, cy=camera.cy - top
    )


def render_depth(model: Renderer, cameras: Sequence[Camera], box: Bounds) -> Iterator[Hits]:
    """Only what is in the model's own box or in `box` counts, and not any haze outside them."""
    bounds = model.scene_info.bounds
    corners = np.array([np.minimum(box.low, bounds.low), np.maximum(box.high, bounds.high)])
    if isinstance(model, Croppable) and not isinstance(model, Volume):
        low, high = corners
        model = model.cropped(UprightBox.between(low, high, np.eye(3)))
    for camera in track(cameras, "Rendering depth"):
        if isinstance(model, Volume):
            yield _traced_hits(model, camera, corners)
        else:
            yield _pictured_hits(model, camera)


def _traced_hits(model: Volume, camera: Camera, corners: np.ndarray) -> Hits:
    rays = camera.rays(model.compute.device)
    near, far = cross_box(*rays, *rays.origins.new_tensor(corners))
    _, opacity, distance = model.trace(rays, near, far)
    return Hits(camera, rays, torch.where(opacity > 0.5, distance / opacity, math.inf))


def _pictured_hits(model: Renderer, camera: Camera) -> Hits:
    # Every splat is drawn at least a pixel wide, so a coarse picture would fatten the surface.
    zoom = 3 if 9 * camera.width * camera.height <= _MOST_ZOOMED_PIXELS else 1
    picture = model.render(camera.resized(zoom * camera.width, zoom * camera.height))
    middles = np.s_[zoom // 2 :: zoom, zoom // 2 :: zoom]
    is_hit = (picture.opacity[middles] > 0.5) & (picture.depth[middles] > 0)
    depth = torch.from_numpy(np.where(is_hit, picture.depth[middles], np.float32(np.inf)))
    rays = camera.rays()
    return Hits(camera, rays, depth.flatten() / _cosines(rays, camera))


def _cosines(rays: Rays, camera: Camera) -> Tensor:
    return rays.directions @ rays.directions.new_tensor(camera.forward)


class DepthMaps:
    def __init__(
        self,
        sources: Sequence[Camera],
        cameras: Sequence[Camera],
        maps: Sequence[Tensor],
        tolerance: float,
    ) -> None:
        """Map i was drawn by cameras[i], which stands where the photo's camera sources[i] does."""
        self.sources = sources
        self.tolerance = tolerance
        """How far apart two maps may put one surface."""
        self.sinkage = 0.0
        """How much farther than that they may all lie under the true one."""
        starts = np.cumsum([0, *(depth.numel() for depth in maps)])
        layout = np.array([(starts[n], c.width, c.height) for n, c in enumerate(cameras)], np.int64)
        projections = np.array([_projection(camera) for camera in cameras])
        self._views = projections, layout, torch.cat([depth.flatten() for depth in maps]).numpy()

    def depth_under_surface(self, points: np.ndarray, floor: float) -> np.ndarray:
        """(N,): the least in any view; `floor` if that is less, or if no view has the point."""
        depths = np.empty(len(points), np.float32)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            depth_kernels.measure_depth_under_surface(
                points[part], *self._views, floor, depths[part]
            )

        run_ranges(work, len(points), _POINTS_PER_TASK)
        return depths

    def votes(self, points: np.ndarray, truncation: float) -> Votes:
        votes = Votes(*np.zeros((3, len(points)), np.float32))

        def work(start: int, stop: int) -> None:
            sums = (values[start:stop] for values in votes)
            depth_kernels.add_votes(points[start:stop], *self._views, truncation, *sums)

        run_ranges(work, len(points), _POINTS_PER_TASK)
        return votes

    def best_views(
        self, points: np.ndarray, normals: np.ndarray, count: int, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The views (N, count) that show each point best, and their scores: 0 where it is unseen.

        A view shows a point if its map has a surface within `tolerance` of it.
        """
        views = np.zeros((len(points), count), np.uint8)
        scores = np.zeros((len(points), count), np.float32)
        eyes = np.array([source.position for source in self.sources])
        focal_lengths = np.array([source.fx for source in self.sources], np.float64)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            depth_kernels.rank_views(
                points[part],
                normals[part],
                *self._views,
                eyes=eyes,
                focal_lengths=focal_lengths,
                tolerance=tolerance,
                sinkage=self.sinkage,
                best_views=views[part],
                best_scores=scores[part],
            )

        run_ranges(work, len(points), _POINTS_PER_TASK)
        return views, scores


def _projection(camera: Camera) -> np.ndarray:
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return intrinsics @ np.linalg.inv(camera.world_from_camera)[:3]
