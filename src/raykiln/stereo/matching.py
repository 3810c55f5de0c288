"""The depths that photos agree on.

Each photo is matched with its best few partners by PatchMatch, starting from its sparse points. A
depth is then kept only if a partner found the same surface (as in Schönberger et al. 2016).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from raykiln.geometry.bounds import Bounds, Vector
from raykiln.ops.cpu.patch_match import PATCH_SIDE, Patches, Sources, sweep
from raykiln.runtime.threads import run_parts
from raykiln.stereo.photos import SmallPhoto

_PARTNERS = 4
_SWEEPS = 3
_BEST_ANGLE = np.radians(12)
"""Between two photos' rays to a point. A narrower angle gives vaguer depths; with a wider one the
patches look less alike."""
_LEAST_CONTRAST = 2.0
"""The standard deviation, in grey levels, below which a patch is plain."""
_LEAST_SCORE = 0.3
_MOST_DISPARITY = 0.8
"""In pixels, between two depths that agree."""
_LEAST_NEIGHBOURS = 4
"""Of the 3×3 nodes round a kept one. Chance matches are mostly alone."""


class DepthMap(NamedTuple):
    photo: SmallPhoto
    planes: np.ndarray
    """(rows, columns, 3): a node's inverse depth along the ray (u, v, 1) is their dot product."""
    known: np.ndarray
    """bool (rows, columns): the nodes whose planes were measured."""
    sky: np.ndarray
    """Likewise, those that `infill` took for sky."""
    partners: list[int]

    @property
    def inverse_depths(self) -> np.ndarray:
        return np.einsum("ijk,ijk->ij", self.planes, self.photo.node_rays)

    def known_points(self) -> np.ndarray:
        return self.photo.to_world(
            self.photo.node_rays[self.known], self.inverse_depths[self.known]
        )

    def leads(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far points lie in front of the known surface, in inverse depth; and that of each.

        The first is NaN where no surface is known.
        """
        rays, inverse_depths, framed = self.photo.look_at(points)
        nodes = self.photo.nearest_nodes(rays)
        leads = inverse_depths - np.einsum("ij,ij->i", self.planes[nodes], rays)
        return np.where(framed & self.known[nodes], leads, np.nan), inverse_depths


def match(photos: Sequence[SmallPhoto], bounds: Bounds, up: Vector, seed: int) -> list[DepthMap]:
    quads = _quads(photos)
    maps = run_parts(lambda n: _match_one(photos, n, quads, bounds, up, seed), len(photos))
    maps = run_parts(lambda n: _confirmed(maps[n], maps), len(maps))
    return [_with_sparse_points(own) if own.photo.saw_points else own for own in maps]


def _quads(photos: Sequence[SmallPhoto]) -> np.ndarray:
    """As `Sources` wants them, with a blank rim of two pixels."""
    height, width = np.max([photo.greys.shape for photo in photos], axis=0) + 4
    quads = np.zeros((len(photos), height, width, 4), np.uint8)
    for own, photo in zip(quads, photos, strict=True):
        greys = np.pad(photo.greys.round().astype(np.uint8), 1)
        rows, columns = greys.shape
        for byte, (row, column) in enumerate(((1, 1), (1, 0), (0, 1), (0, 0))):
            own[row : row + rows, column : column + columns, byte] = greys
    return quads.view(np.int32)[..., 0]


def _match_one(
    photos: Sequence[SmallPhoto],
    number: int,
    quads: np.ndarray,
    bounds: Bounds,
    up: Vector,
    seed: int,
) -> DepthMap:
    photo = photos[number]
    inverse_depths = _first_guess(photo, bounds)
    unit = 1 / np.median(inverse_depths)
    probes = photo.to_world(photo.node_rays[::8, ::8], inverse_depths[::8, ::8]).reshape(-1, 3)
    merits = np.array([_merit(photo, other, probes) for other in photos])
    partners = [int(n) for n in np.argsort(-merits, kind="stable")[:_PARTNERS] if merits[n] > 0]
    projections = [_projection(photo, photos[partner], unit) for partner in partners]
    sources = Sources(quads, np.array(partners, np.int32), np.array(projections, "f4").reshape(-1))

    patches = _patches(photo)
    planes = np.zeros((*inverse_depths.shape, 3), np.float32)
    planes[..., 2] = inverse_depths * unit
    scores = np.full(inverse_depths.shape, np.nan, np.float32)
    level = tuple(-(np.array(up) @ photo.camera.world_from_camera[:3, :3]))
    random = np.random.default_rng([seed, number])
    for count in range(_SWEEPS):
        noise = 2 * random.random((*scores.shape, 7), np.float32) - 1
        sweep(patches, sources, level, noise, (-1) ** count, planes, scores)
    known = scores > _LEAST_SCORE
    return DepthMap(photo, planes / unit, known, np.zeros_like(known), partners)


def _first_guess(photo: SmallPhoto, bounds: Bounds) -> np.ndarray:
    """Each node's inverse depth: that of the nearest sparse point, or of the scene's middle."""
    shape = photo.node_rays.shape[:2]
    rays, inverse_depths, framed = photo.look_at(photo.points)
    if not framed.any():
        distance = float(np.linalg.norm(photo.camera.position - bounds.centre))
        return np.full(shape, 1 / max(distance, bounds.radius))
    _, nearest = KDTree(rays[framed, :2]).query(photo.node_rays[..., :2])
    return inverse_depths[framed][nearest]


def _merit(photo: SmallPhoto, other: SmallPhoto, probes: np.ndarray) -> float:
    """How well `other` would tell the depths of some points that `photo` sees."""
    here = probes - photo.camera.position
    there = probes - other.camera.position
    lengths = np.linalg.norm([here, there], axis=2).clip(min=1e-30)
    cosines = (here * there).sum(1) / lengths.prod(0)
    angles = np.arccos(cosines.clip(-1, 1)) / _BEST_ANGLE * (other is not photo)
    alike_in_size = (lengths.min(0) / lengths.max(0)) ** 3
    return float(np.sum(other.look_at(probes)[2] * alike_in_size * angles / (1 + angles**2)))


def _projection(photo: SmallPhoto, other: SmallPhoto, unit: float) -> np.ndarray:
    camera = other.camera
    other_from_own = np.linalg.inv(camera.world_from_camera) @ photo.camera.world_from_camera
    other_from_own[:3, 3] /= unit
    rim = 1.5  # two blank pixels, less the half from a pixel's corner to its centre
    intrinsics = [[camera.fx, 0, camera.cx + rim], [0, camera.fy, camera.cy + rim], [0, 0, 1]]
    return np.array(intrinsics) @ other_from_own[:3]


def _patches(photo: SmallPhoto) -> Patches:
    rows, columns = np.nonzero(np.indices((PATCH_SIDE, PATCH_SIDE)).sum(0) % 2)
    greys = np.ascontiguousarray(photo.patches[:, :, rows, columns])
    greys -= greys.mean(2, keepdims=True)
    variances = np.square(greys).mean(2)
    variances *= (variances > _LEAST_CONTRAST**2) & (photo.patches.min((2, 3)) > 0)
    offsets = np.array([columns, rows]) + (1 - PATCH_SIDE) / 2
    return Patches(
        u=photo.node_rays[0, :, 0].astype(np.float32),
        v=photo.node_rays[:, 0, 1].astype(np.float32),
        offsets=(offsets / [[photo.camera.fx], [photo.camera.fy]]).astype(np.float32),
        greys=greys,
        variances=variances,
    )


def _confirmed(own: DepthMap, maps: Sequence[DepthMap]) -> DepthMap:
    points = own.known_points()
    directions = points - own.photo.camera.position
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    agreed = np.zeros(len(points), bool)
    for partner in own.partners:
        camera = maps[partner].photo.camera
        # Only the part of the move that is across a ray shifts its point.
        move = camera.position - own.photo.camera.position
        baselines = np.linalg.norm(np.cross(move, directions), axis=1)
        leads, _ = maps[partner].leads(points)
        agreed |= np.abs(leads) * baselines * camera.fx < _MOST_DISPARITY
    known = own.known.copy()
    known[own.known] = agreed
    neighbours = ndimage.convolve(known.astype(np.uint8), np.ones((3, 3), np.uint8))
    return own._replace(known=known & (neighbours >= _LEAST_NEIGHBOURS))


def _with_sparse_points(own: DepthMap) -> DepthMap:
    """They were matched at full size, and across changes of view that patches do not survive."""
    rays, inverse_depths, framed = own.photo.look_at(own.photo.points)
    rows, columns = own.photo.nearest_nodes(rays)
    new = framed & ~own.known[rows, columns]
    own.planes[rows[new], columns[new]] = inverse_depths[new, None] * (0, 0, 1)
    own.known[rows[new], columns[new]] = True
    return own


def is_plain(photo: SmallPhoto) -> np.ndarray:
    """bool (rows, columns): the nodes that cannot be matched for want of contrast."""
    return photo.patches.std((2, 3)) <= _LEAST_CONTRAST
