"""A small ray tracer: a sun with shadows, a sky with contact shadows, and one mirror bounce."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from raykiln.demo_scene.materials import GAMMA, Material, colour
from raykiln.demo_scene.shapes import Shape, column, dot, unit
from raykiln.geometry.camera import Camera

_SUN = unit(column((-0.3, -0.5, 1.0)))
_SUNLIGHT = 0.95 * colour("#fff3e0")
_ZENITH = 0.62 * colour("#e6eeff")
_GROUND = 0.3 * colour("#f0e2d2")
_CONTACT_REACH = 0.08
_LIFT = 1e-3
"""Rays start this far off a surface, so that rounding cannot make it shade itself."""
_EDGE_CONTRAST = 0.06
_SUBPIXELS = np.array([[-0.375, -0.125, 0.125, 0.375], [0.125, -0.375, 0.375, -0.125]], np.float32)


class Solid(NamedTuple):
    shape: Shape
    material: Material


def distance_to(solids: Sequence[Solid], points: np.ndarray) -> np.ndarray:
    """(N,): from points (N, 3) to the nearest surface, negative inside a solid."""
    columns = np.ascontiguousarray(points.T, np.float32)
    distance = np.full(len(points), np.inf, np.float32)
    for solid in solids:
        np.minimum(distance, solid.shape.distance(columns), out=distance)
    return distance


def surface_points(solids: Sequence[Solid], tries: int, shell: float = 0.002) -> np.ndarray:
    """(N, 3): those of `tries` random points that are within `shell` of an exposed surface."""
    low = np.min([shape.centre[:, 0] - shape.bound for shape, _ in solids], axis=0)
    high = np.max([shape.centre[:, 0] + shape.bound for shape, _ in solids], axis=0)
    points = np.random.default_rng(0).uniform(low, high, (tries, 3))
    distance = distance_to(solids, points)
    return points[(distance > 0) & (distance < shell)]


def _near(
    solids: Sequence[Solid], points: np.ndarray, directions: np.ndarray | None, margin: float = 0
) -> Iterator[tuple[int, np.ndarray]]:
    """Each solid's number, and the points (or their rays) that come near enough to matter."""
    if directions is not None:  # measure from each line's closest point to the origin
        points = points - directions * dot(points, directions)
    length2 = dot(points, points)
    for number, (shape, _) in enumerate(solids):
        centre = shape.centre[:, 0]
        gap2 = length2 - (2 * centre) @ points
        if directions is not None:
            gap2 -= np.square(centre @ directions)
        near = np.flatnonzero(gap2 < (shape.bound + margin + _LIFT) ** 2 - centre @ centre)
        if len(near):
            yield number, near


def first_hits(
    solids: Sequence[Solid], origins: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For rays (3, N): the distance to what they hit, and its number, or -1."""
    nearest = np.full(origins.shape[1], np.inf, np.float32)
    numbers = np.full(len(nearest), -1, np.int16)
    for number, rays in _near(solids, origins, directions):
        reach = solids[number].shape.hit(origins.take(rays, 1), directions.take(rays, 1))
        closer = np.flatnonzero(reach < nearest[rays])
        nearest[rays[closer]] = reach[closer]
        numbers[rays[closer]] = number
    return nearest, numbers


def _sky(directions: np.ndarray) -> np.ndarray:
    return _GROUND + (_ZENITH - _GROUND) * (0.5 + 0.5 * directions[2])


def _openness(solids: Sequence[Solid], points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """How much sky a point sees, guessed from the free space just above it."""
    probes = points + _CONTACT_REACH * normals
    room = np.full(points.shape[1], _CONTACT_REACH, np.float32)
    for number, near in _near(solids, probes, None, _CONTACT_REACH):
        room[near] = np.minimum(room[near], solids[number].shape.distance(probes.take(near, 1)))
    return 0.4 + 0.6 * np.maximum(room, 0) / _CONTACT_REACH


def _radiance(
    solids: Sequence[Solid], origins: np.ndarray, directions: np.ndarray, mirrored: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Linear colour (3, N) and whether anything was hit. In a mirror, shading is kept cheap."""
    reach, numbers = first_hits(solids, origins, directions)
    radiance = 1.5 * _sky(directions) * (0.75 + 0.35 * np.tanh(4 * directions[2]))
    rays = np.argsort(numbers, kind="stable")[np.count_nonzero(numbers < 0) :]
    directions = directions.take(rays, 1)
    points = origins.take(rays, 1) + reach[rays] * directions
    normals, albedo, finish = np.empty((3, *points.shape), np.float32)
    ends = np.searchsorted(numbers[rays], np.arange(len(solids) + 1))
    for (shape, material), part in zip(solids, map(slice, ends, ends[1:]), strict=True):
        if part.stop > part.start:
            normals[:, part] = shape.normals(points[:, part])
            albedo[:, part] = material.texture(shape.to_local(points[:, part]))
            finish[:, part] = column((material.gloss, material.metal, material.glow))
    gloss, metal, glow = finish
    points += _LIFT * normals

    sunlit = np.maximum(_SUN[:, 0] @ normals, 0)
    ambient = _sky(normals)
    facing = np.minimum(dot(directions, normals), 0)
    bounced = unit(directions - 2 * facing * normals)
    reflection = _sky(bounced)
    if not mirrored:
        lit = np.flatnonzero(sunlit)
        shiny = np.flatnonzero(gloss)
        blockers = first_hits(solids, points.take(lit, 1), _SUN.repeat(len(lit), 1))[1]
        sunlit[lit[blockers >= 0]] = 0
        ambient *= _openness(solids, points, normals)
        seen = _radiance(solids, points.take(shiny, 1), bounced.take(shiny, 1), mirrored=True)
        reflection[:, shiny] = seen[0]
    highlight = np.exp(np.maximum(24 * (_SUN[:, 0] @ bounced - 1), -30))
    reflection += _SUNLIGHT * (highlight * np.sqrt(sunlit) * (7 - 4.5 * metal))
    mirrored = gloss + np.minimum(gloss, 0.08) * 4 * (1 + facing) ** 4
    diffuse = albedo * (ambient + _SUNLIGHT * sunlit + glow)
    radiance[:, rays] = diffuse + mirrored * (reflection * (1 + metal * (albedo - 1)) - diffuse)
    return radiance, numbers >= 0


def _sample(solids: Sequence[Solid], camera: Camera, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Premultiplied sRGB and alpha (4, N) at pixel positions."""
    plane = [(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)]
    directions = unit(camera.world_from_camera[:3, :3] @ plane).astype(np.float32)
    radiance, hit = _radiance(solids, column(camera.position).repeat(len(x), 1), directions)
    # Highlights roll off instead of clipping.
    toned = radiance / np.sqrt(np.sqrt(1 + np.square(np.square(radiance))))
    return np.vstack([np.maximum(toned, 1e-6) ** (1 / GAMMA) * hit, hit])


def photograph(solids: Sequence[Solid], camera: Camera) -> np.ndarray:
    """uint8 (H, W, 4) through a pinhole camera, with four more rays for each pixel at an edge."""
    y, x = np.indices((camera.height, camera.width), np.float32).reshape(2, -1) + 0.5
    pixels = _sample(solids, camera, x, y)

    image = pixels.reshape(4, camera.height, camera.width)
    edges = np.zeros(image.shape[1:], bool)
    for planes, marks in ((image, edges), (image.swapaxes(1, 2), edges.T)):
        step = np.abs(np.diff(planes, axis=1)).max(0) > _EDGE_CONTRAST
        marks[1:] |= step
        marks[:-1] |= step
    at = np.flatnonzero(edges)
    more_x, more_y = (np.stack([x[at], y[at]])[:, None] + _SUBPIXELS[:, :, None]).reshape(2, -1)
    more = _sample(solids, camera, more_x, more_y).reshape(4, _SUBPIXELS.shape[1], len(at))
    pixels[:, at] = (pixels[:, at] + more.sum(1)) / (1 + _SUBPIXELS.shape[1])

    pixels[:3] /= np.maximum(pixels[3], 1e-6)
    return np.rint(255 * pixels.T).astype(np.uint8, order="C").reshape(*edges.shape, 4)
