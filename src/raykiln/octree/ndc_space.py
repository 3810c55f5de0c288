"""Chooses the NDC of a forward-facing scene, and the box that a tree takes in it."""

from collections.abc import Sequence

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.ndc import Ndc
from raykiln.protocols import Volume

NEAR_SHARE = 0.75
"""The near plane's depth, against that of the nearest surface. This is NeRF's choice."""

_PROBE_CAMERAS = 24
_PROBE_PIXELS = 1000
_STRAY_FRACTION = 0.01
_LEAST_COSINE = 0.3
"""Of a photo's rays with the mean axis. NDC stretches without limit towards a right angle."""
_SLIP = 0.5
"""How many voxels sideways the most slanted ray moves in crossing one."""
_MOST_DEPTH = 8
"""A voxel is at most this many times as deep as a box from -1 to 1 would make it."""


def mean_ndc(cameras: Sequence[Camera], nearest: float) -> Ndc:
    """That of the cameras' mean pose, as NeRF and PlenOctrees set it up for LLFF's scenes."""
    _, down, forward, position = np.mean([c.world_from_camera[:3] for c in cameras], axis=0).T
    pose = Camera.looking_at(position, position + forward, -down).world_from_camera
    lens = paths.typical(cameras)
    return Ndc(pose, lens.width, lens.height, lens.fx, NEAR_SHARE * nearest)


def fitted_ndc(model: Volume) -> Ndc:
    """From the training cameras, with the near plane before all but stray surfaces."""
    cameras = model.scene_info.cameras
    rays = _probes(cameras)
    _, opacity, distance = (part.cpu() for part in model.trace(rays))
    points = (rays.origins + rays.directions * (distance / opacity)[:, None])[opacity > 0.5]
    depths = -mean_ndc(cameras, 1 / NEAR_SHARE).to_local(points)[:, 2]
    if not len(depths := depths[depths > 0]):
        raise RaykilnError("There is nothing to bake: the cameras see no surface. Train longer.")
    return mean_ndc(cameras, float(depths.quantile(_STRAY_FRACTION)))


def require_forward_facing(cameras: Sequence[Camera]) -> None:
    forward = np.sum([camera.forward for camera in cameras], axis=0)
    if paths.faces_forward(cameras):
        cosines = _probes(cameras).directions.numpy() @ forward / np.linalg.norm(forward)
        if cosines.min() > _LEAST_COSINE:
            return
    raise RaykilnError(
        "--ndc is for photos that all face one way, and these do not. "
        "Bake without it, which gives a tree in the world's coordinates."
    )


def _probes(cameras: Sequence[Camera]) -> Rays:
    thumbnails = paths.thumbnails(cameras, _PROBE_CAMERAS, _PROBE_PIXELS)
    return Rays(*map(torch.cat, zip(*(camera.rays() for camera in thumbnails), strict=True)))


def seen_box(ndc: Ndc, cameras: Sequence[Camera], within: Sequence[float] | None) -> Bounds:
    """The part of NDC that the cameras see, cut to the six numbers of a --box."""
    origins, directions = ndc.warp(_probes(cameras)).rays
    ends = origins + directions * ((1 - origins[:, 2:]) / directions[:, 2:])
    corners = torch.cat([origins, ends]).double().numpy()
    margin = 2 / _PROBE_PIXELS**0.5
    low = np.append(corners[:, :2].min(0) - margin, -1)
    high = np.append(corners[:, :2].max(0) + margin, 1)
    if within:
        low, high = np.maximum(low, within[:3]), np.minimum(high, within[3:])
    if (low >= high).any():
        raise RaykilnError(
            "With --ndc, --box is in NDC, and the cameras see nothing of this one. They see "
            "about -1 to 1 in x and y; z is -1 at the near plane, and 1 at infinity."
        )
    return Bounds(as_vector(low), as_vector(high))


def deepened(box: Bounds, ndc: Ndc, cameras: Sequence[Camera]) -> Bounds:
    """The box, drawn out through the empty space before the near plane.

    A tree has as many voxels along z as across, but the photos' parallax resolves far fewer
    depths. Deeper voxels save leaves, and keep a surface from being spread thinly over many.
    """
    directions = ndc.warp(_probes(cameras)).rays.directions.numpy()
    slopes = np.abs(directions[:, :2] / directions[:, 2:]).max(0)
    wanted = _SLIP / max((slopes / box.size[:2]).max(), 1e-9)
    depth = np.clip(wanted, box.size[2], 2 * _MOST_DEPTH)
    return Bounds(as_vector([*box.low[:2], box.high[2] - depth]), box.high)
