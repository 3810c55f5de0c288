"""The first splats: on the surfaces that the guide found, and densest where the photos have edges.

Seeding from a radiance field is RadSplat's idea (Niemeyer et al. 2024).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from raykiln.data.pixels import IGNORED_WORD
from raykiln.geometry.camera import Camera, CameraStack, Rays
from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.protocols import Volume
from raykiln.runtime.threads import thread_count
from raykiln.sampling.images import ImageSampler, camera_at
from raykiln.splats.gaussians import Splats

_LEVEL = 1
"""Edges are looked for at half size, where there is less noise."""
_CANDIDATES = 400_000
_EDGE_FLOOR = 6
"""In grey levels. It gives plain areas some seeds too."""
_SIZE = 0.6
"""Of the distance to a seed's neighbours."""
_OPACITY_LOGIT = -0.5
_BISECTIONS = 2


class Pixels(NamedTuple):
    """Some pixels of the photos that may show a surface."""

    numbers: Tensor
    x: Tensor
    y: Tensor
    """In the full-size photos."""
    colours: Tensor
    edges: Tensor
    """How much each differs from its neighbours, in grey levels."""

    def select(self, index: Tensor) -> "Pixels":
        return Pixels(*(column[index] for column in self))


def survey_photos(
    sampler: ImageSampler, cameras: Sequence[Camera], random: np.random.Generator
) -> tuple[Pixels, float]:
    """Pixels at random, less the transparent and masked ones; and the fraction that was kept."""
    numbers = sampler.load(0)
    each = _CANDIDATES // len(numbers) + 1
    parts = []
    for number in numbers:
        words = sampler.photo(number, _LEVEL).pixels.cpu().numpy()
        height, width = words.shape
        x, y = random.random((2, each), np.float32) * np.float32([[width], [height]])
        column = np.minimum(x.astype(np.int32), width - 1)
        row = np.minimum(y.astype(np.int32), height - 1)
        here = words[row, column]
        shown = (here != IGNORED_WORD) & (here < 0)  # the sign bit is the top bit of alpha
        column, row, here = column[shown], row[shown], here[shown]
        right = words[row, np.minimum(column + 1, width - 1)]
        below = words[np.minimum(row + 1, height - 1), column]
        edges = np.hypot(_grey(right) - _grey(here), _grey(below) - _grey(here))
        stretch = cameras[number].fx / camera_at(cameras[number], _LEVEL).fx
        colours = here.view(np.uint8).reshape(-1, 4)[:, :3] / np.float32(255)
        frames = np.full(len(here), number, np.int32)
        parts.append((frames, x[shown] * stretch, y[shown] * stretch, colours, edges))
    pixels = Pixels(*(torch.from_numpy(np.concatenate(c)) for c in zip(*parts, strict=True)))
    return pixels, len(pixels.x) / (each * len(numbers))


def _grey(words: np.ndarray) -> np.ndarray:
    return ((words & 255) + (words >> 8 & 255) + (words >> 16 & 255)).astype(np.float32) / 3


def seed(
    guide: Volume, pixels: Pixels, count: int, sh_degree: int, random: np.random.Generator
) -> Splats:
    """At most `count` splats."""
    priority = (pixels.edges.numpy() + _EDGE_FLOOR) / random.exponential(size=len(pixels.x))
    count = min(count, len(priority))
    pixels = pixels.select(torch.from_numpy(np.sort(np.argpartition(-priority, count - 1)[:count])))
    rays = CameraStack(guide.scene_info.cameras).rays(pixels.numbers, pixels.x, pixels.y)
    distances, found = _median_distances(guide, rays)
    points = (rays.origins + rays.directions * distances[:, None])[found]
    return _splats_at(points, pixels.colours[found], sh_degree, random)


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
    return mean(low, high), opacity > 0.5


def _splats_at(
    points: Tensor, colours: Tensor, sh_degree: int, random: np.random.Generator
) -> Splats:
    tree = KDTree(points.numpy(), balanced_tree=False)
    # The tree's own order keeps neighbours together in memory, which the kernels need for speed.
    points, colours = points[tree.indices], colours[tree.indices]
    gaps, _ = tree.query(points.numpy(), k=[2, 3, 4], workers=thread_count())
    spacing = torch.from_numpy(np.sqrt(np.square(gaps).mean(1))).float()
    sh = torch.zeros(len(points), (sh_degree + 1) ** 2, 3)
    sh[:, 0] = (colours - 0.5) / CONSTANT_TERM
    rotations = torch.from_numpy(random.standard_normal((len(points), 4), np.float32))
    return Splats(
        means=points,
        log_scales=(_SIZE * spacing).clamp_min(1e-9).log()[:, None].repeat(1, 3),
        rotations=torch.nn.functional.normalize(rotations),
        opacity_logits=torch.full((len(points),), _OPACITY_LOGIT),
        sh=sh,
        antialiased=True,
    )
