"""Camera paths fitted to the cameras that saw a scene. They use those cameras' size and zoom."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.splines import interpolate, quaternion_of, spread
from raykiln.geometry.upright_box import UprightBox

_FORWARD_FACING = math.cos(math.radians(25))
_LOOKS_AT = math.cos(math.radians(40))
_LEAST_STEADINESS = 0.7
"""The length of the mean of a walk's forward axes."""
_TOUR_STOPS = 24


def typical(cameras: Sequence[Camera]) -> Camera:
    """Of the cameras of the commonest size, the one with the median focal length."""
    size = Counter((camera.width, camera.height) for camera in cameras).most_common(1)[0][0]
    alike = sorted((c for c in cameras if (c.width, c.height) == size), key=lambda c: c.fx)
    return alike[len(alike) // 2]


def reframe(camera: Camera, width: int, height: int) -> Camera:
    """The same view at another size. At another shape it shows more, and is never stretched."""
    scale = min(width / camera.width, height / camera.height)
    cx = width / 2 + scale * (camera.cx - camera.width / 2)
    cy = height / 2 + scale * (camera.cy - camera.height / 2)
    fx = scale * camera.fx
    fy = scale * camera.fy
    return dataclasses.replace(camera, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)


def pinhole(like: Camera, pose: np.ndarray) -> Camera:
    """A centred camera with no distortion, of the size and zoom of another."""
    return Camera(pose, like.width, like.height, like.fx, like.fy, like.width / 2, like.height / 2)


def aim(like: Camera, position: ArrayLike, target: ArrayLike, up: ArrayLike) -> Camera:
    return pinhole(like, Camera.looking_at(position, target, up).world_from_camera)


def focus(cameras: Sequence[Camera], bounds: Bounds) -> np.ndarray:
    """The point nearest to all the optical axes. Where they are parallel, the box decides."""
    across = np.array([np.eye(3) - np.outer(c.forward, c.forward) for c in cameras])
    offsets = np.array([camera.position - bounds.centre for camera in cameras])
    mean_offset = np.einsum("nij,nj->i", across, offsets) / len(cameras)
    point = bounds.centre + np.linalg.solve(across.mean(0) + 1e-3 * np.eye(3), mean_offset)
    return np.clip(point, bounds.low, bounds.high)


def middle(cameras: Sequence[Camera], bounds: Bounds, subject: UprightBox | None) -> np.ndarray:
    """The point that a scene is about."""
    if subject:
        return np.array(subject.centre)
    return focus(cameras, bounds) if cameras else bounds.centre


def faces_forward(cameras: Sequence[Camera]) -> bool:
    """Whether the cameras all look much the same way, so that a spiral suits them."""
    forwards = np.array([camera.forward for camera in cameras]).reshape(-1, 3)
    mean = forwards.sum(0)
    return bool(len(cameras) and (forwards @ mean > _FORWARD_FACING * np.linalg.norm(mean)).all())


def is_walk(cameras: Sequence[Camera]) -> bool:
    """Whether the cameras were carried forwards, the way that they look, more than sideways."""
    heading = np.mean([camera.forward for camera in cameras], axis=0)
    steadiness = np.linalg.norm(heading)
    if len(cameras) < 3 or steadiness < _LEAST_STEADINESS:
        return False
    positions = np.array([camera.position for camera in cameras])
    ahead = (positions @ heading / steadiness).var()
    return bool(ahead > 2 * (positions.var(0).sum() - ahead))


def focus_distances(cameras: Sequence[Camera], bounds: Bounds) -> np.ndarray:
    """(N,): how far ahead of each camera their focus lies; or 0, for one that looks elsewhere."""
    offsets = focus(cameras, bounds) - np.array([camera.position for camera in cameras])
    depths = (offsets * [camera.forward for camera in cameras]).sum(1)
    return np.where(depths > _LOOKS_AT * np.linalg.norm(offsets, axis=1), depths, 0)


def converges(cameras: Sequence[Camera], bounds: Bounds) -> bool:
    """Whether most of the cameras look at one place."""
    return bool((focus_distances(cameras, bounds) > 0).mean() > 0.7)


def spiral(cameras: Sequence[Camera], bounds: Bounds, count: int) -> list[Camera]:
    """Two loops about the mean pose, within the cameras' spread, easing in and out once."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    _, down, forward, eye = poses[:, :3].mean(0).T
    if np.linalg.norm(forward) < 1e-3:
        _, down, forward, _ = poses[0, :3].T
    axes = Camera.looking_at(eye, eye + forward, -down).world_from_camera[:3, :3]
    radii = 0.8 * np.percentile(np.abs((poses[:, :3, 3] - eye) @ axes), 90, axis=0)
    depth = max((focus(cameras, bounds) - eye) @ axes[:, 2], 3 * radii.max()) or bounds.radius
    turns = 2 * math.tau * np.arange(count) / count
    loops = radii * np.column_stack([np.cos(turns), -np.sin(turns), np.sin(turns / 2)])
    like = typical(cameras)
    target = eye + depth * axes[:, 2]
    return [aim(like, eye + axes @ offset, target, -axes[:, 1]) for offset in loops]


def best_photo(cameras: Sequence[Camera], bounds: Bounds, subject: UprightBox | None) -> int:
    """The number of the camera with the most typical view that is well aimed at the subject."""
    centre = middle(cameras, bounds, subject)
    forwards = np.array([camera.forward for camera in cameras])
    offsets = centre - np.array([camera.position for camera in cameras])
    distances = np.maximum(np.linalg.norm(offsets, axis=1), 1e-9 * bounds.radius)
    centring = (forwards * offsets).sum(1) / distances
    unusual_distance = np.abs(np.log(distances / np.median(distances)))
    return int(np.argmax(10 * centring + forwards @ forwards.mean(0) - unusual_distance))


def spread_out(
    cameras: Sequence[Camera], most: int, first: int = 0
) -> tuple[list[Camera], np.ndarray]:
    """Up to `most` cameras, each the least like those before it, and how unlike each pair is."""
    positions = np.array([camera.position for camera in cameras]) / spread(cameras)
    turns = np.array([quaternion_of(camera.world_from_camera[:3, :3]) for camera in cameras])

    def distances_from(number: int) -> np.ndarray:
        angles = 2 * np.arccos(np.abs(turns @ turns[number]).clip(max=1))
        return np.hypot(np.linalg.norm(positions - positions[number], axis=1), angles)

    chosen = [first]
    rows = [distances_from(first)]
    while len(chosen) < min(most, len(cameras)):
        chosen.append(int(np.min(rows, axis=0).argmax()))
        rows.append(distances_from(chosen[-1]))
    return [cameras[number] for number in chosen], np.array(rows)[:, chosen]


def thumbnails(cameras: Sequence[Camera], most: int, pixels: int) -> list[Camera]:
    """Up to `most` cameras from all over the list, each shrunk to at most about `pixels`."""
    chosen = cameras[:: math.ceil(len(cameras) / most)]
    return [shrunk(camera, pixels) for camera in chosen]


def shrunk(camera: Camera, pixels: int) -> Camera:
    scale = min(math.sqrt(pixels / (camera.width * camera.height)), 1)
    return camera.resized(math.ceil(camera.width * scale), math.ceil(camera.height * scale))


def tour(cameras: Sequence[Camera], count: int, up: Vector = (0, 0, 1)) -> list[Camera]:
    """A short, smooth route through up to 24 well-spread cameras, whatever their order."""
    like = typical(cameras)
    stops, distances = spread_out(cameras, _TOUR_STOPS)
    route = [pinhole(like, stops[stop].world_from_camera) for stop in _short_route(distances)]
    if sum((there.position - here.position) @ here.forward for here, there in pairwise(route)) < 0:
        route.reverse()  # so that a walk goes the way that it faces
    return interpolate(route, count, up)


def _short_route(distances: np.ndarray) -> list[int]:
    """Reverse parts of an open route for as long as that shortens it (2-opt)."""
    free_end = len(distances)
    costs = np.pad(distances, (0, 1))
    route = np.array([free_end, *range(free_end), free_end])
    while True:
        here = route[:-1]
        there = route[1:]
        legs = costs[here, there]
        gains = legs + legs[:, None] - costs[np.ix_(here, here)] - costs[np.ix_(there, there)]
        first, last = np.unravel_index(np.triu(gains, 1).argmax(), gains.shape)
        if first == last or gains[first, last] < 1e-6:
            return route[1:-1].tolist()
        route[first + 1 : last + 1] = route[last:first:-1]
