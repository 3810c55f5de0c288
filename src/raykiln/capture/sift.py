"""SIFT features (Lowe 2004), with RootSIFT descriptors (Arandjelović and Zisserman 2012).

COLMAP's own would take most of the time of finding poses: it describes every blob, from every
pixel round it, and then keeps some. Here the blobs are chosen first, and each is described from a
small grid of samples.
"""

from typing import NamedTuple

import numpy as np

from raykiln.capture.scale_space import LEVELS, SIGMA, Blobs, find_blobs, octaves

_ANGLE_SAMPLES = 10
_ANGLE_BINS = 36
_SECOND_ANGLE = 0.8
"""A second peak of the histogram of angles, this high beside the first, gets a feature too."""
_CELLS = 4
_CELL_SIGMAS = 3
_DESCRIPTOR_SAMPLES = (_CELLS + 1) * _CELL_SIGMAS + 1
_DESCRIPTOR_BINS = 8
_BLOBS_AT_ONCE = 256
"""Their samples stay in the cache."""


class Features(NamedTuple):
    keypoints: np.ndarray
    """float32 (N, 2): x and y in pixels, whose centres are at +0.5."""
    descriptors: np.ndarray
    """uint8 (N, 128)."""


def sift(grey: np.ndarray, count: int, usable: np.ndarray | None = None) -> Features:
    """Of the best `count` blobs of a float32 (H, W) image from 0 to 1, where it is `usable`."""
    pyramid = list(octaves(grey))
    blobs = [find_blobs(octave) for octave in pyramid]
    merits = [_merit(each, 2**number, usable) for number, each in enumerate(blobs)]
    least = np.sort(np.concatenate([np.zeros(count + 1), *merits]))[-count - 1]
    keypoints = [np.empty((0, 2), np.float32)]
    descriptors = [np.empty((0, 128), np.uint8)]
    for number, (octave, each, merit) in enumerate(zip(pyramid, blobs, merits, strict=True)):
        chosen = np.flatnonzero(merit > least)
        for start in range(0, len(chosen), _BLOBS_AT_ONCE):
            batch = _select(each, chosen[start : start + _BLOBS_AT_ONCE])
            owners, angles = _angles(octave, batch)
            batch = _select(batch, owners)
            keypoints.append(np.column_stack([batch.x, batch.y]) * 2**number + 0.5)
            descriptors.append(_describe(octave, batch, angles))
    return Features(np.concatenate(keypoints), np.concatenate(descriptors))


def _select(blobs: Blobs, indices: np.ndarray) -> Blobs:
    return Blobs(*(values[indices] for values in blobs))


def _merit(blobs: Blobs, pixel_size: int, usable: np.ndarray | None) -> np.ndarray:
    """Size times contrast: such blobs are found again from afar, and in a blurred photo."""
    merit = pixel_size * 2 ** (blobs.level / LEVELS) * blobs.contrast
    if usable is None:
        return merit
    rows, columns = np.rint(pixel_size * np.array([blobs.y, blobs.x])).astype(int)
    return merit * usable[rows, columns]


def _angles(octave: np.ndarray, blobs: Blobs) -> tuple[np.ndarray, np.ndarray]:
    """The one or two main directions of each blob's gradients: the blob's index, and radians."""
    turns, sizes = _gradients(octave, blobs, np.zeros_like(blobs.x), _ANGLE_SAMPLES)
    offsets = _centred(_ANGLE_SAMPLES - 1)
    window = np.exp(-0.5 * (offsets[:, None] ** 2 + offsets**2) / 1.5**2).ravel()
    bins = np.rint(turns * _ANGLE_BINS).astype(int) % _ANGLE_BINS
    bins += _ANGLE_BINS * np.arange(len(bins))[:, None]
    counts = np.bincount(bins.ravel(), (sizes * window).ravel(), len(bins) * _ANGLE_BINS)
    apart = np.radians(360 / _ANGLE_BINS * np.subtract.outer(*[np.arange(_ANGLE_BINS)] * 2))
    heights = counts.reshape(-1, _ANGLE_BINS) @ np.exp(8 * (np.cos(apart) - 1))
    before = np.roll(heights, 1, axis=1)
    after = np.roll(heights, -1, axis=1)
    peaks = heights * ((heights > before) & (heights >= after))
    second, first = np.sort(peaks, axis=1)[:, -2:].T
    kept = (peaks > 0) & (peaks >= np.maximum(second, _SECOND_ANGLE * first)[:, None])
    owners, bins = np.nonzero(kept)
    shifts = (before - after)[kept] / (2 * (before - 2 * heights + after)[kept])
    return owners, (2 * np.pi / _ANGLE_BINS * (bins + shifts)).astype(np.float32)


def _describe(octave: np.ndarray, blobs: Blobs, angles: np.ndarray) -> np.ndarray:
    turns, sizes = _gradients(octave, blobs, angles, _DESCRIPTOR_SAMPLES)
    bins = turns * _DESCRIPTOR_BINS
    lower = np.floor(bins)
    upper_votes = sizes * (bins - lower)
    lower_bins = lower.astype(np.intp)
    votes = np.zeros((*sizes.shape, _DESCRIPTOR_BINS), np.float32)
    starts = np.arange(0, votes.size, _DESCRIPTOR_BINS).reshape(sizes.shape)
    votes.ravel()[starts + (lower_bins & (_DESCRIPTOR_BINS - 1))] = sizes - upper_votes
    votes.ravel()[starts + ((lower_bins + 1) & (_DESCRIPTOR_BINS - 1))] = upper_votes
    histograms = (_CELL_WEIGHTS @ votes).reshape(-1, 128)
    # Clipping keeps one strong edge from ruling the rest.
    histograms = np.minimum(histograms, 0.2 * np.linalg.norm(histograms, axis=1, keepdims=True))
    roots = np.sqrt(histograms / histograms.sum(1, keepdims=True))
    return np.minimum(np.rint(512 * roots), 255).astype(np.uint8)


def _gradients(
    octave: np.ndarray, blobs: Blobs, angles: np.ndarray, samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Directions in turns, and sizes, between the samples of a turned square grid, σ apart."""
    sigma = SIGMA * 2 ** (blobs.level / LEVELS)
    cos = (sigma * np.cos(angles))[:, None, None]
    sin = (sigma * np.sin(angles))[:, None, None]
    right = _centred(samples)
    down = right[:, None]
    x = (blobs.x[:, None, None] + cos * right) - sin * down
    y = (blobs.y[:, None, None] + sin * right) + cos * down
    patch = _bilinear(octave, np.rint(blobs.level).astype(np.intp)[:, None, None], y, x)
    falling = (patch[:, 1:, 1:] - patch[:, :-1, :-1]).reshape(len(patch), -1)
    rising = (patch[:, :-1, 1:] - patch[:, 1:, :-1]).reshape(len(patch), -1)
    turns = np.arctan2(falling - rising, falling + rising) / (2 * np.pi)
    return turns, np.sqrt(falling**2 + rising**2)


def _bilinear(octave: np.ndarray, level: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    _, height, width = octave.shape
    x = x.clip(0, width - 1.01)
    y = y.clip(0, height - 1.01)
    left = np.floor(x)
    top = np.floor(y)
    corner = (level * height + top.astype(np.intp)) * width + left.astype(np.intp)
    pixels = octave.ravel()

    def along_row(start: int) -> np.ndarray:
        first = pixels[start:].take(corner)
        return first + (x - left) * (pixels[start + 1 :].take(corner) - first)

    upper = along_row(0)
    return upper + (y - top) * (along_row(width) - upper)


def _centred(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.float32) - (count - 1) / 2


def _cell_weights() -> np.ndarray:
    """(cells, gradients): a tent round each cell's centre, under one wide Gaussian."""
    places = _centred(_DESCRIPTOR_SAMPLES - 1) / _CELL_SIGMAS
    tents = np.maximum(1 - np.abs(places - _centred(_CELLS)[:, None]), 0)
    along = tents * np.exp(-0.5 * (places / (_CELLS / 2)) ** 2)
    return np.kron(along, along)


_CELL_WEIGHTS = _cell_weights()
