"""Where the subject is, and which way is up, from the cameras."""

from typing import NamedTuple

import numpy as np

from raykiln.data.formats.listing import Listing
from raykiln.geometry.bounds import Bounds, Vector, as_vector
from raykiln.geometry.camera import Camera


class Extent(NamedTuple):
    bounds: Bounds
    up: Vector
    near: float


def find_extent(cameras: list[Camera], listing: Listing, isolated: bool) -> Extent:
    poses = np.stack([camera.world_from_camera[:3] for camera in cameras])
    across = np.eye(3) - poses[:, :, 2, None] * poses[:, None, :, 2]
    centre = np.linalg.lstsq(across.sum(0), (across @ poses[:, :, 3:]).sum(0)[:, 0])[0]
    distance = float(np.median(np.linalg.norm(poses[:, :, 3] - centre, axis=1)))
    spread = np.median([max(c.width / c.fx, c.height / c.fy) / 2 for c in cameras])
    share = min(1.2 * spread, 0.75) if isolated else 0.6
    up = -poses[:, :, 1].mean(0)
    up = np.linalg.eigh(poses[:, :, 0].T @ poses[:, :, 0])[1][:, 0] * 1
    up = up * np.sign(-poses[:, :, 1].mean(0) @ up)
    bounds = Bounds.around(centre, share * distance, unbounded=not isolated)
    return Extent(bounds, listing.up or as_vector(up), 0.05 * distance)
