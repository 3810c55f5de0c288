"""Blobs at every scale: the extrema of differences of Gaussians (Lowe 2004, sections 3 and 4)."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

LEVELS = 3
"""Per octave. The blur of level l is SIGMA × 2 ** (l / LEVELS), in the octave's own pixels."""
SIGMA = 1.6

_CAMERA_SIGMA = 0.5
"""The blur that a photo has to begin with."""
_MIN_SIDE = 16
_MIN_CONTRAST = 0.001
"""Of the range of grey. Plain floors and walls have only faint features."""
_MAX_CURVATURE_RATIO = 10
_LINES_AT_ONCE = 32


class Blobs(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    """In the octave's pixels, with their centres at whole numbers."""
    level: np.ndarray
    """With a fraction."""
    contrast: np.ndarray


def octaves(grey: np.ndarray) -> Iterator[np.ndarray]:
    """Each (LEVELS + 3, H, W) of a float32 image."""
    sigmas = SIGMA * 2 ** (np.arange(LEVELS + 3) / LEVELS)
    first = blur(grey, math.sqrt(SIGMA**2 - _CAMERA_SIGMA**2))
    while min(first.shape) >= _MIN_SIDE:
        octave = np.empty((len(sigmas), *first.shape), np.float32)
        octave[0] = first
        for level, step in enumerate(np.sqrt(np.diff(sigmas**2))):
            octave[level + 1] = blur(octave[level], float(step))
        yield octave
        first = octave[LEVELS, ::2, ::2]


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """As products with a banded matrix, which BLAS does ten times as fast as a filter's loop."""
    height, width = image.shape
    down = np.empty_like(image)
    for lines, sources, weights in _bands(height, sigma):
        np.matmul(weights, image[sources], out=down[lines])
    across = np.empty_like(image)
    for lines, sources, weights in _bands(width, sigma):
        np.matmul(down[:, sources], weights.T, out=across[:, lines])
    return across


def find_blobs(octave: np.ndarray) -> Blobs:
    """Those that are not edges, placed to a fraction of a pixel by a quadratic fit."""
    places, cubes = _extrema(octave)
    gradient, hessian = _derivatives(cubes)
    trace = hessian[:, 1, 1] + hessian[:, 2, 2]
    determinant = hessian[:, 1, 1] * hessian[:, 2, 2] - hessian[:, 1, 2] ** 2
    ratio = _MAX_CURVATURE_RATIO
    is_round = ratio * trace**2 < (ratio + 1) ** 2 * determinant
    kept = np.flatnonzero(is_round & (np.linalg.det(hessian) != 0))
    offsets = -np.linalg.solve(hessian[kept], gradient[kept, :, None])[..., 0]
    is_near = np.abs(offsets).max(1, initial=0) < 1
    kept = kept[is_near]
    level, y, x = (places[kept] + offsets[is_near]).T.astype(np.float32)
    return Blobs(x, y, level, contrast=cubes[kept, 1, 1, 1])


def _extrema(octave: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their (level, y, x), and the size (N, 3, 3, 3) of the differences round each."""
    _, height, width = octave.shape
    area = height * width
    levels = range(1, LEVELS + 1)
    # Few pixels beat their four nearest neighbours, so only those meet the other 22.
    peaks = [level * area + _peaks(octave[level + 1] - octave[level]) for level in levels]
    centres = np.concatenate(peaks)
    steps = (np.indices((4, 3, 3)) - 1).reshape(3, -1).T @ (area, width, 1)
    blurs = octave.take(centres[:, None] + steps).reshape(-1, 4, 3, 3)
    cubes = np.diff(blurs, axis=1)
    cubes *= np.sign(cubes[:, 1, 1, 1]).reshape(-1, 1, 1, 1)
    is_peak = cubes.max((1, 2, 3)) == cubes[:, 1, 1, 1]
    return np.column_stack(np.unravel_index(centres[is_peak], octave.shape)), cubes[is_peak]


def _peaks(difference: np.ndarray) -> np.ndarray:
    """The flat indices of the pixels that are further from 0 than their four neighbours."""
    size = np.abs(difference, out=difference)
    inner = size[1:-1, 1:-1]
    is_peak = np.zeros(size.shape, bool)
    is_peak[1:-1, 1:-1] = (
        (inner > _MIN_CONTRAST)
        & (inner > size[:-2, 1:-1])
        & (inner >= size[2:, 1:-1])
        & (inner > size[1:-1, :-2])
        & (inner >= size[1:-1, 2:])
    )
    return np.flatnonzero(is_peak)


def _derivatives(cubes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient (N, 3) and Hessian (N, 3, 3) at the centre of each, by central differences."""
    stencils = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]])  # by the derivative's order
    values = cubes.reshape(-1, 27)

    def derivative(*axes: int) -> np.ndarray:
        factors = [stencils[axes.count(axis)] for axis in range(3)]
        return values @ np.einsum("i,j,k->ijk", *factors).ravel()

    gradient = np.array([derivative(axis) for axis in range(3)])
    hessian = np.array([[derivative(row, column) for column in range(3)] for row in range(3)])
    return gradient.T, hessian.T


@functools.lru_cache(maxsize=256)
def _bands(length: int, sigma: float) -> list[tuple[slice, slice, np.ndarray]]:
    """A Gaussian along an axis in blocks: the lines written, the lines read, and the weights."""
    reach = math.ceil(4 * sigma)
    bands = []
    for start in range(0, length, _LINES_AT_ONCE):
        lines = slice(start, min(start + _LINES_AT_ONCE, length))
        sources = slice(max(start - reach, 0), min(lines.stop + reach, length))
        distances = np.subtract.outer(np.r_[lines], np.r_[sources])
        weights = np.exp(-0.5 * (distances / sigma) ** 2) * (np.abs(distances) <= reach)
        bands.append((lines, sources, (weights / weights.sum(1, keepdims=True)).astype(np.float32)))
    return bands
