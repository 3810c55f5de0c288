"""Mends rough poses from the photos alone, before there is a scene.

A scene that is trained on rough poses grows bent to fit them, and then holds them where they are.
Gradient descent is slow to unbend both together, and bundle adjustment does it in a few steps.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from raykiln.data.pixels import read_frame
from raykiln.data.scene import Frame
from raykiln.geometry import corrections
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.runtime.threads import run_parts
from raykiln.stereo.bundle import Matches, adjust
from raykiln.stereo.patches import Corners, find_again, find_corners
from raykiln.stereo.photos import shrink

_PIXELS = 250_000
"""Of each photo, as it is matched."""
_PARTNER_RANKS = (1, 2, 3, 4, 6, 9)
"""A photo is matched with its nearest, its second nearest, and so on."""
_TRIAL_PAIRS = 8
_GOOD_MISS = 0.5
"""In pixels. Poses are left alone if the median match misses by less."""
_LEAST_CUT = 3
"""Or if adjusting them cuts that miss less than this many times."""
_MATCHES_PER_PHOTO = 20
_FEWEST_PHOTOS = 4


def mended(frames: Sequence[Frame], bounds: Bounds) -> np.ndarray | None:
    """(N, 7): corrections to the cameras. None if they need none, or the photos do not match."""
    if len(frames) < _FEWEST_PHOTOS:
        return None
    frames = [_shrunk(frame) for frame in frames]
    cameras = [frame.camera for frame in frames]
    distances = corrections.subject_distances(cameras, bounds)
    partners = _partners(cameras, distances)
    corners = functools.cache(lambda number: _corners(frames[number]))
    # A few pairs are tried first, so that good poses cost little.
    tried = np.linspace(0, len(frames) - 1, _TRIAL_PAIRS).round().astype(int).tolist()
    trial = {number: partners[number][1:2] for number in tried}
    for pairs in trial, dict(enumerate(partners)):
        matches = _matches(corners, pairs, distances)
        if len(matches.points) < _MATCHES_PER_PHOTO * len(pairs):
            return None
        miss = np.median(adjust(cameras, bounds, matches, moves_cameras=False).misses)
        if miss < _GOOD_MISS:
            return None
    adjusted = adjust(cameras, bounds, matches)
    return adjusted.corrections if np.median(adjusted.misses) < miss / _LEAST_CUT else None


def _partners(cameras: Sequence[Camera], distances: np.ndarray) -> list[list[int]]:
    positions = np.stack([camera.position for camera in cameras])
    forwards = np.stack([camera.forward for camera in cameras])
    ranks = [rank for rank in _PARTNER_RANKS if rank < len(cameras)]

    def nearest(number: int) -> list[int]:
        apart = np.linalg.norm(positions - positions[number], axis=1) / distances[number]
        apart += np.linalg.norm(forwards - forwards[number], axis=1)
        apart[number] = -1
        return np.argsort(apart)[ranks].tolist()

    return [nearest(number) for number in range(len(cameras))]


def _shrunk(frame: Frame) -> Frame:
    camera = frame.camera
    factor = min((_PIXELS / (camera.width * camera.height)) ** 0.5, 1)
    size = (max(int(side * factor), 1) for side in (camera.width, camera.height))
    return dataclasses.replace(frame, camera=camera.resized(*size))


def _corners(frame: Frame) -> Corners:
    words = torch.from_numpy(np.require(read_frame(frame), requirements="W").view(np.int32)[..., 0])
    return find_corners(shrink(words, frame.camera, _PIXELS, np.empty((0, 3)), False))


def _matches(
    corners: Callable[[int], Corners], partners: dict[int, list[int]], distances: np.ndarray
) -> Matches:
    pairs = [(own, other) for own, others in partners.items() for other in others]
    photos = np.unique(pairs).tolist()
    run_parts(lambda index: corners(photos[index]), len(photos))

    def match(index: int) -> tuple[np.ndarray, ...]:
        own, other = pairs[index]
        found, rays = find_again(corners(own), corners(other), distances[own] / distances[other])
        own_rays = corners(own).rays(corners(own).places[found])
        return found, np.full(len(found), own), own_rays, np.full(len(found), other), rays

    found, *rest = map(np.concatenate, zip(*run_parts(match, len(pairs)), strict=True))
    return Matches(np.unique(found * len(distances) + rest[0], return_inverse=True)[1], *rest)
