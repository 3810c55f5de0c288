"""Which leaves the training cameras see, and from where."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.ndc import Ndc
from raykiln.octree.renderer import view_of
from raykiln.octree.tree import box_of
from raykiln.ops.trace import TraceTree, view_rays, weigh
from raykiln.runtime.devices import Compute
from raykiln.runtime.faults import Chunks

GROUPS = 24
"""Sides from which a leaf is looked at. One bit for each fits an int32."""
_MOST_CAMERAS = 128
_MOST_PIXELS = 2**22
_TILE = 8
_RAY_GAP = 1.5
"""In voxels. What one view steps over, the next one hits."""
_NDC_RAY_GAP = 0.9
"""Views that all face one way step over the same voxels, and few see the edges of the scene."""


def camera_groups(cameras: Sequence[Camera], box: Bounds) -> list[list[Camera]]:
    """Cameras that lie to one side of the box, led by one far from the other groups' leaders."""
    if not cameras:
        return []
    places = np.array([camera.position - box.centre for camera in cameras])
    places /= np.maximum(np.linalg.norm(places, axis=1, keepdims=True), box.radius)
    places = np.hstack([places, [camera.forward for camera in cameras]])
    chosen = [0]
    gaps = np.full(len(cameras), np.inf)
    while len(chosen) < min(len(cameras), _MOST_CAMERAS):
        gaps = np.minimum(gaps, np.linalg.norm(places - places[chosen[-1]], axis=1))
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    leaders = chosen[:GROUPS]
    groups = [[cameras[leader]] for leader in leaders]
    for other in chosen[GROUPS:]:
        nearest = np.linalg.norm(places[leaders] - places[other], axis=1).argmin()
        groups[nearest].append(cameras[other])
    return groups


def pixels_across(cameras: Sequence[Camera], box: Bounds, ndc: Ndc | None = None) -> float:
    """How many pixels the box's mean side spans in a typical view."""
    if ndc:
        focal = np.median([camera.fx for camera in cameras])
        return float(focal * np.sqrt((box.size[:2] / ndc.gains).prod()))
    distances = [max(math.dist(camera.position, box.centre), box.radius) for camera in cameras]
    pixel = np.median([far / camera.fx for far, camera in zip(distances, cameras, strict=True)])
    return float(np.cbrt(box.size.prod()) / pixel)


def _tiled_rays(camera: Camera, zoom: float, device: torch.device) -> Rays:
    zoom = min(zoom, (_MOST_PIXELS / camera.width / camera.height) ** 0.5)
    columns, rows = (max(round(side * zoom / _TILE), 1) for side in (camera.width, camera.height))
    pose, directions = view_of(camera.resized(columns * _TILE, rows * _TILE), device)
    return view_rays(pose, directions.view(3, rows, _TILE, columns, _TILE).transpose(2, 3))


def peak_weights(
    tree: TraceTree, groups: Sequence[Sequence[Camera]], compute: Compute
) -> Iterator[Tensor]:
    """For each group, every leaf's greatest weight (L,)."""
    cameras = [camera for group in groups for camera in group]
    across = pixels_across(cameras, box_of(tree.cube_transform.cpu()), tree.ndc)
    zoom = 2**tree.levels / (_NDC_RAY_GAP if tree.ndc else _RAY_GAP) / across
    chunks = Chunks(_MOST_PIXELS, "rays")

    def look(rays: Rays, peaks: Tensor) -> None:
        chunks.map(
            lambda part: weigh(tree, rays.select(part), peaks, compute.backend), len(rays.origins)
        )

    for group in groups:
        peaks = torch.zeros_like(tree.density)
        for camera in group:
            look(_tiled_rays(camera, zoom, compute.device), peaks)
        yield peaks
