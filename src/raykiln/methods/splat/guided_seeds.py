"""Seeds on the surfaces of a briefly trained radiance field (RadSplat, Niemeyer et al. 2024)."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from raykiln.data.pixels import IGNORED_WORD
from raykiln.geometry.camera import CameraStack, Rays
from raykiln.methods.splat.seeds import Seeds, chances_of, draw
from raykiln.protocols import Volume
from raykiln.runtime.threads import thread_count
from raykiln.sampling.images import ImageSampler

_EDGE_STEP = 2
"""Pixels this far apart are compared, since an edge in a photo is seldom sharper."""
_CANDIDATES = 400_000
_WIDEST = 0.05
"""Of a seed's distance."""
_BISECTIONS = 2
_NEIGHBOURS = 12


class Pixels(NamedTuple):
    """Some pixels of the photos that may show a surface."""

    numbers: Tensor
    x: Tensor
    y: Tensor
    colours: Tensor
    edges: Tensor
    """How much each differs from its neighbours, in grey levels."""

    def select(self, index: Tensor) -> "Pixels":
        return Pixels(*(column[index] for column in self))


def survey_photos(sampler: ImageSampler, random: np.random.Generator) -> tuple[Pixels, float]:
    """Pixels at random, less the transparent and masked ones; and the fraction that was kept."""
    numbers = sampler.load(0)
    each = _CANDIDATES // len(numbers) + 1
    parts = []
    for number in numbers:
        words = sampler.photo(number).cpu().numpy()
        height, width = words.shape
        x, y = random.random((2, each), np.float32) * np.array([[width], [height]], np.float32)
        column = np.minimum(x.astype(np.int32), width - 1)
        row = np.minimum(y.astype(np.int32), height - 1)
        here = words[row, column]
        shown = (here != IGNORED_WORD) & (here < 0)  # the sign bit is the top bit of alpha
        column, row, here = column[shown], row[shown], here[shown]
        right = words[row, np.minimum(column + _EDGE_STEP, width - 1)]
        below = words[np.minimum(row + _EDGE_STEP, height - 1), column]
        edges = np.hypot(_grey(right) - _grey(here), _grey(below) - _grey(here))
        colours = here.view(np.uint8).reshape(-1, 4)[:, :3] / np.float32(255)
        frames = np.full(len(here), number, np.int32)
        parts.append((frames, x[shown], y[shown], colours, edges))
    pixels = Pixels(*(torch.from_numpy(np.concatenate(c)) for c in zip(*parts, strict=True)))
    return pixels, len(pixels.x) / (each * len(numbers))


def _grey(words: np.ndarray) -> np.ndarray:
    return ((words & 255) + (words >> 8 & 255) + (words >> 16 & 255)).astype(np.float32) / 3


def guided_seeds(guide: Volume, pixels: Pixels, count: int, random: np.random.Generator) -> Seeds:
    """At most `count`."""
    pixels = pixels.select(torch.from_numpy(draw(chances_of(pixels.edges.numpy()), count, random)))
    rays = CameraStack(guide.scene_info.cameras).rays(pixels.numbers, pixels.x, pixels.y)
    distances, found = _median_distances(guide, rays)
    points = (rays.origins + rays.directions * distances[:, None])[found]
    widest = _WIDEST * distances[found].numpy()
    return Seeds(points.numpy(), pixels.colours[found].numpy(), widest, _normals(points.numpy()))


def _normals(points: np.ndarray) -> np.ndarray:
    """The direction in which each point's neighbours spread least."""
    _, nearest = KDTree(points, balanced_tree=False).query(
        points, min(_NEIGHBOURS, len(points)), workers=thread_count()
    )
    offsets = points[nearest] - points[nearest].mean(1, keepdims=True)
    return np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets)[1][..., 0]


def _median_distances(guide: Volume, rays: Rays) -> tuple[Tensor, Tensor]:
    """Where each ray has lost half of its light, and whether it does.

    A mean would lie between a subject and its background. So the ray is cut at its mean, and the
    part that holds the median is kept.
    """

    def gathered(far: Tensor | None) -> Tensor:
        traced = guide.trace(rays, None, far)
        return torch.stack([traced.opacity, traced.distance]).cpu()

    def mean(low: Tensor, high: Tensor) -> Tensor:
        return (high[1] - low[1]) / (high[0] - low[0]).clamp_min(1e-6)

    high = gathered(None)
    low = torch.zeros_like(high)
    opacity = high[0]
    for _ in range(_BISECTIONS if guide.scene_info.bounds.unbounded else 0):
        middle = gathered(mean(low, high).to(guide.compute.device))
        is_past = middle[0] >= opacity / 2
        high = torch.where(is_past, middle, high)
        low = torch.where(is_past, low, middle)
    return mean(low, high), opacity > opacity.max() / 2
