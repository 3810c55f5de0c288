"""PatchMatch stereo (Bleyer et al. 2011) on a coarse grid of *nodes* in one photo.

Each node holds a plane, and is scored by how well the patch round it correlates with the other
photos when it is laid on that plane. A sweep tries the neighbours' planes and a few random ones.

A plane is (a, b, c): at the normalised pixel (u, v), the inverse depth is a·u + b·v + c.
"""

from typing import NamedTuple

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import inline, kernel, routine
from raykiln.ops.cpu.simd import LANES, Vec, at_least, at_most, load, to_float, to_int, total

PATCH_SIDE = 8
SAMPLES = 2 * LANES
"""Every other pixel of a patch, like the black squares of a chessboard."""
TRIALS = 4
"""Random planes for each node in a sweep."""

_CHANCE = 0.35
"""A correlation up to this counts for nothing, so a photo that hides the patch is harmless."""
_NOISE = 2.0
"""In grey levels. A patch with less contrast than this cannot score well."""
_STEEPEST = 8.0
"""The tangent of the greatest angle between a plane's normal and the ray."""

Plane = tuple[float, float, float]


class Patches(NamedTuple):
    u: np.ndarray
    v: np.ndarray
    """(columns,) and (rows,): the nodes' places."""
    offsets: np.ndarray
    """(2, SAMPLES): from a node to its samples, in u and v."""
    greys: np.ndarray
    """(rows, columns, SAMPLES), less their mean."""
    variances: np.ndarray
    """(rows, columns). A node whose variance is 0 is passed over."""


class Sources(NamedTuple):
    quads: np.ndarray
    """int32 (photos, H, W): the greys of each pixel, the next, and the two below them."""
    numbers: np.ndarray
    """(S,): which of those photos to compare with."""
    projections: np.ndarray
    """(S, 3, 4): from (u, v, 1, inverse depth) to a place in `quads`, homogeneous."""


@inline
def _row(projections: np.ndarray, first: int, u: Vec, v: Vec, w: Vec) -> Vec:
    along = u * simd.read(projections, first) + v * simd.read(projections, first + 1)
    return along + (w * simd.read(projections, first + 3) + simd.read(projections, first + 2))


@inline
def _greys_at(sources: Sources, source: int, u: Vec, v: Vec, w: Vec) -> Vec:
    """Bilinear. Outside the photo they are those of its rim, which is blank."""
    _, height, width = sources.quads.shape
    per_depth = 1.0 / at_least(_row(sources.projections, 12 * source + 8, u, v, w), 1e-9)
    x = _row(sources.projections, 12 * source, u, v, w) * per_depth
    y = _row(sources.projections, 12 * source + 4, u, v, w) * per_depth
    x = at_most(at_least(x, 0.0), width - 1)
    y = at_most(at_least(y, 0.0), height - 1)
    column = to_int(x)
    row = to_int(y)
    place = (row + sources.numbers[source] * height) * width + column
    quad = simd.gather_where(place > -1, sources.quads, place, 0)
    across = x - to_float(column)
    upper = to_float(quad & 255)
    upper += (to_float(quad >> 8 & 255) - upper) * across
    lower = to_float(quad >> 16 & 255)
    lower += (to_float(quad >> 24 & 255) - lower) * across
    return upper + (lower - upper) * (y - to_float(row)) - 128.0


@routine
def _score(patches: Patches, sources: Sources, row: int, column: int, plane: Plane) -> float:
    """The sum over the other photos of the squared excess of the correlation, each at most 1."""
    a, b, c = plane
    node = row * len(patches.u) + column
    score = 0.0
    for source in range(len(sources.numbers)):
        sums = squares = products = simd.broadcast(0.0, LANES)
        for first in range(0, SAMPLES, LANES):
            u = load(patches.offsets, first, LANES) + patches.u[column]
            v = load(patches.offsets, SAMPLES + first, LANES) + patches.v[row]
            greys = _greys_at(sources, source, u, v, u * a + v * b + c)
            sums += greys
            squares += greys * greys
            products += greys * load(patches.greys, node * SAMPLES + first, LANES)
        variance = total(squares) / SAMPLES - (total(sums) / SAMPLES) ** 2
        spreads = (variance + _NOISE**2) * (patches.variances[row, column] + _NOISE**2)
        correlation = total(products) / SAMPLES / np.sqrt(spreads)
        score += (max(correlation - _CHANCE, 0.0) / (1 - _CHANCE)) ** 2
    return score


@inline
def _plane_of(planes: np.ndarray, row: int, column: int) -> Plane:
    own = planes[row, column]
    return np.float64(own[0]), np.float64(own[1]), np.float64(own[2])


@routine
def _try(
    patches: Patches,
    sources: Sources,
    row: int,
    column: int,
    plane: Plane,
    planes: np.ndarray,
    scores: np.ndarray,
) -> None:
    a, b, c = plane
    inverse_depth = a * patches.u[column] + b * patches.v[row] + c
    if not np.hypot(a, b) < _STEEPEST * inverse_depth or plane == _plane_of(planes, row, column):
        return
    score = _score(patches, sources, row, column, plane)
    if score > scores[row, column]:
        scores[row, column] = score
        for part in range(3):
            planes[row, column, part] = plane[part]


@inline
def _through(u: float, v: float, inverse_depth: float, a: float, b: float) -> Plane:
    return a, b, inverse_depth - a * u - b * v


@routine
def _guess(trial: int, plane: Plane, u: float, v: float, level: Plane, noise: np.ndarray) -> Plane:
    """A plane near this one, a level one, or any at all. `noise` is uniform from −1 to 1."""
    a, b, c = plane
    w = a * u + b * v + c
    if trial == 0:
        return _through(u, v, w * (1 + 0.03 * noise[0] ** 3), a, b)
    if trial == 1:
        return _through(u, v, w, a + 0.7 * w * noise[1], b + 0.7 * w * noise[2])
    if trial == 2:
        w *= 1 + 0.1 * noise[3] ** 3
        scale = w / (level[0] * u + level[1] * v + level[2])
        if scale > 0:
            return level[0] * scale, level[1] * scale, level[2] * scale
        return _through(u, v, w, 0.0, 0.0)
    w = 0.75 * (1 + noise[4]) ** 2
    return _through(u, v, w, w * noise[5], w * noise[6])


@kernel
def sweep(
    patches: Patches,
    sources: Sources,
    level: Plane,
    noise: np.ndarray,
    direction: int,
    planes: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Improve `planes` (rows, columns, 3) and their `scores`, which start as NaN.

    Depths are in units of the photo's typical depth. `level` is any horizontal plane below the
    camera, `noise` is (rows, columns, 7), and `direction` is 1 or −1.
    """
    rows, columns = scores.shape
    for row in range(rows) if direction > 0 else range(rows - 1, -1, -1):
        for column in range(columns) if direction > 0 else range(columns - 1, -1, -1):
            if patches.variances[row, column] == 0:
                continue
            if np.isnan(scores[row, column]):
                own = _plane_of(planes, row, column)
                scores[row, column] = _score(patches, sources, row, column, own)
            if 0 <= column - direction < columns:
                beside = _plane_of(planes, row, column - direction)
                _try(patches, sources, row, column, beside, planes, scores)
            if 0 <= row - direction < rows:
                before = _plane_of(planes, row - direction, column)
                _try(patches, sources, row, column, before, planes, scores)
            u = np.float64(patches.u[column])
            v = np.float64(patches.v[row])
            for trial in range(TRIALS):
                own = _plane_of(planes, row, column)
                guess = _guess(trial, own, u, v, level, noise[row, column])
                _try(patches, sources, row, column, guess, planes, scores)
