"""Depth maps of a box, rendered from a well-spread choice of the training cameras."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, cross_box
from raykiln.geometry.camera import Camera, Rays
from raykiln.outputs.mesh import depth_kernels
from raykiln.protocols import Volume
from raykiln.runtime.progress import track
from raykiln.runtime.threads import run_ranges

_POINTS_PER_TASK = 4096


class Sighting(NamedTuple):
    camera: Camera
    rays: Rays
    distance: Tensor
    """(N,) along each ray to what it hit; infinite if it is mostly clear."""

    def z_depth(self) -> Tensor:
        """(H, W), on the host."""
        cosines = self.rays.directions @ self.rays.directions.new_tensor(self.camera.forward)
        return (self.distance * cosines).view(self.camera.height, self.camera.width).cpu()

    def points(self) -> Tensor:
        hit = self.distance.isfinite()
        origins, directions = self.rays.select(hit)
        return origins + self.distance[hit, None] * directions


def survey_cameras(
    model: Volume, box: Bounds, most: int, pixel: float
) -> tuple[list[Camera], float]:
    """Pinhole cameras whose pixels span `pixel` at the box, or are the photos' if those are larger.

    Also gives what their pixels do span.
    """
    cameras, spans = [], []
    for seen in paths.spread_out(model.scene_info.cameras, most)[0]:
        distance = max(float(np.linalg.norm(seen.position - box.centre)), box.radius)
        scale = min(distance / seen.fx / pixel, 1)
        size = (max(math.ceil(scale * side), 16) for side in (seen.width, seen.height))
        cameras.append(paths.pinhole(seen, seen.world_from_camera).resized(*size))
        spans.append(distance / cameras[-1].fx)
    return cameras, float(np.median(spans))


def sight(model: Volume, cameras: Sequence[Camera], box: Bounds) -> Iterator[Sighting]:
    """Trace each camera's rays through the subject's box and `box`, past any haze outside them."""
    subject = model.scene_info.bounds
    low, high = np.minimum(box.low, subject.low), np.maximum(box.high, subject.high)
    for camera in track(cameras, "Rendering depth"):
        rays = camera.rays(model.compute.device)
        near, far = cross_box(*rays, rays.origins.new_tensor(low), rays.origins.new_tensor(high))
        _, opacity, distance = model.trace(rays, near, far)
        yield Sighting(camera, rays, torch.where(opacity > 0.5, distance / opacity, math.inf))


class DepthMaps:
    def __init__(self, cameras: Sequence[Camera], maps: Sequence[Tensor]) -> None:
        starts = np.cumsum([0, *(depth.numel() for depth in maps)])
        layout = np.array([(starts[n], c.width, c.height) for n, c in enumerate(cameras)], np.int64)
        projections = np.array([_projection(camera) for camera in cameras])
        self._views = projections, layout, torch.cat([depth.flatten() for depth in maps]).numpy()

    def burial(self, points: np.ndarray, floor: float) -> np.ndarray:
        """(N,): the least depth under the surface in any view; `floor` if less, or in no view."""
        burial = np.empty(len(points), np.float32)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            depth_kernels.measure_burial(points[part], *self._views, floor, burial[part])

        run_ranges(work, len(points), _POINTS_PER_TASK)
        return burial

    def votes(self, points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """(N,) sums of weighted signed distances, positive under the surface, and of weights."""
        totals, weights = np.zeros((2, len(points)), np.float32)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            depth_kernels.add_votes(points[part], *self._views, reach, totals[part], weights[part])

        run_ranges(work, len(points), _POINTS_PER_TASK)
        return totals, weights


def _projection(camera: Camera) -> np.ndarray:
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return intrinsics @ np.linalg.inv(camera.world_from_camera)[:3]
