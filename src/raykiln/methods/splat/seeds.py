"""The first splats: points on the surfaces, densest where the photos have edges."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.geometry.quaternions import facing
from raykiln.runtime.threads import thread_count
from raykiln.splats.gaussians import Splats

_EDGE_FLOOR = 6
"""In grey levels. It gives plain areas some seeds too."""
_SIZE = 0.6
"""Of the distance to a seed's neighbours."""
_OPACITY_LOGIT = -0.5
_NEIGHBOURS = 3


class Seeds(NamedTuple):
    points: np.ndarray
    colours: np.ndarray
    """(N, 3), from 0 to 1."""
    widest: np.ndarray
    """(N,): the largest standard deviation that each may start with, however lonely it is."""
    normals: np.ndarray
    """(N, 3), of any length but 0."""


def chances_of(edges: np.ndarray) -> np.ndarray:
    """How much pixels deserve a seed, from how much they differ from their neighbours."""
    return edges + _EDGE_FLOOR


def draw(chances: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """At most `count` different indices, in order, each drawn with a weight of its chance."""
    count = min(count, int(np.count_nonzero(chances)))
    priority = chances / random.standard_exponential(len(chances), np.float32).clip(min=1e-9)
    return np.sort(np.argpartition(-priority, count - 1)[:count])


def splats_at(seeds: Seeds, thickness: float, sh_degree: int) -> Splats:
    """Discs that just meet their neighbours. `thickness` is a fraction of their width."""
    tree = KDTree(seeds.points, balanced_tree=False)
    # The tree's own order keeps neighbours together in memory, which the kernels need for speed.
    points, colours, widest, normals = (values[tree.indices] for values in seeds)
    gaps, _ = tree.query(points, _NEIGHBOURS + 1, workers=thread_count())
    sizes = np.minimum(_SIZE * np.sqrt(np.square(gaps[:, 1:]).mean(1)), widest).clip(min=1e-9)
    sh = torch.zeros(len(points), (sh_degree + 1) ** 2, 3)
    sh[:, 0] = torch.from_numpy(colours - 0.5) / CONSTANT_TERM
    return Splats(
        means=torch.from_numpy(points).float(),
        log_scales=torch.from_numpy(np.outer(sizes, (1, 1, thickness))).float().log(),
        rotations=facing(torch.nn.functional.normalize(torch.from_numpy(normals).float())),
        opacity_logits=torch.full((len(points),), _OPACITY_LOGIT),
        sh=sh,
        antialiased=True,
    )
