"""How far the poses of a set of silhouettes are from agreeing.

Of all the planes through two cameras, the two that just touch the subject touch its silhouette in
both pictures. This is known as epipolar tangency.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch

from raykiln.data.tiles import TILE
from raykiln.geometry.camera import Camera, CameraStack

_MOST = math.radians(4)
"""It is also the answer where the silhouettes do not tell."""
_MOST_VIEWS = 24
_LEAST_SINE = 0.3
"""A pair is left out if either camera sees the subject nearly in line with the other."""


def disagreement(masks: Sequence[tuple[Camera, np.ndarray]]) -> float:
    """In radians, beyond what the tiles' size explains. Each mask has a bool for each tile."""
    whole = [(camera, mask) for camera, mask in masks if 0 < mask[1:-1, 1:-1].sum() == mask.sum()]
    whole = whole[:: len(whole) // _MOST_VIEWS + 1]
    views = [(camera, _directions(camera, mask)) for camera, mask in whole]
    angles = []
    for (first, first_rays), (second, second_rays) in itertools.combinations(views, 2):
        axis = second.position - first.position
        axis /= np.linalg.norm(axis) + 1e-300
        normals = [np.cross(axis, rays) for rays in (first_rays, second_rays)]
        sines = [np.linalg.norm(normal, axis=1).min() for normal in normals]
        if min(sines) > _LEAST_SINE:
            middle = normals[0][0]
            turns = [np.arctan2(n @ np.cross(axis, middle), n @ middle) for n in normals]
            apart = max(abs(turns[0].min() - turns[1].min()), abs(turns[0].max() - turns[1].max()))
            angles.append(apart * min(sines) - math.sqrt(2) * TILE / min(first.fx, second.fx))
    return min(max(*angles, 0.0), _MOST) if angles else _MOST


def _directions(camera: Camera, mask: np.ndarray) -> np.ndarray:
    """Through the first and the last covered tile of each row, which span the silhouette."""
    rows = np.flatnonzero(mask.any(1))
    ends = np.stack([mask[rows].argmax(1), mask.shape[1] - 1 - mask[rows, ::-1].argmax(1)])
    tiles = torch.from_numpy(np.stack([ends.ravel(), np.tile(rows, 2)]))
    frames = torch.zeros(tiles.shape[1], dtype=torch.int32)
    return CameraStack([camera]).rays(frames, *(tiles + 0.5) * TILE).directions.double().numpy()
