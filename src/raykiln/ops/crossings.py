"""Where rays cross the surface of a signed distance, found by sphere tracing (Hart 1996).

The distance is a weighted sum of a hash grid's features. It is measured in the grid's unit cube,
and is positive outside. Rays are in local space.

A ray leaps as far as the distance allows, until it is in the band round the surface. There it
takes short steps. A *crossing* is a run of samples along which the distance falls, from the last
one before the band. Only those are kept, since NeuS gives no opacity to the rest of a ray.
"""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.dispatch import check, twin
from raykiln.ops.hashgrid import FEATURES, GridLayout
from raykiln.ops.march import check_rays
from raykiln.runtime.devices import Backend

MAX_SAMPLES = 96
"""That one ray keeps."""
BAND = 4.6
"""In widths of the surface. Farther out, the logistic function is within 1% of 1."""
STEP = 1.5
"""How much the distance should change from one sample in the band to the next, in widths."""
LEAST_SLOPE = 0.4
"""A grazing ray takes longer steps, but no longer than a ray at this cosine."""
LEAP = 0.9
"""Of the way to the band, since a learnt distance is not exact."""
LOOK_AHEAD = 0.2
"""The longest step, in units of the sample's reach. The contraction is taken as even over it."""


@dataclass(frozen=True)
class DistanceGrid:
    layout: GridLayout
    table: Tensor
    gains: Tensor
    """(levels,): the distance is the sum over the levels of gain × the first feature."""
    shell: float
    """Of the contraction; 0 for a bounded scene."""

    def __post_init__(self) -> None:
        check("table", self.table, (self.layout.entries, FEATURES))
        check("gains", self.gains, (self.layout.levels,))


class Crossings(NamedTuple):
    """Ray by ray, and front to back."""

    rays: Tensor
    """int64 (C,): the ray of each crossing."""
    lengths: Tensor
    """int64 (C,): how many samples each has, which is at least 2."""
    points: Tensor
    """(N, 3): the samples, in the unit cube."""
    t: Tensor
    """(N,)"""


def find_crossings(
    rays: Rays,
    jitter: Tensor,
    spans: Tensor,
    grid: DistanceGrid,
    width: float,
    stop: float,
    backend: Backend,
) -> Crossings:
    """Each ray runs over its finite span (R, 2), or until its transmittance is under `stop`.

    `width` is that of the surface: 1/s in NeuS. `jitter` (R,) in [0, 1) shifts a ray's samples.
    """
    check_rays(rays, jitter, spans)
    if not 1e-6 < width < 1:
        raise ValueError(f"width must be between 1e-6 and 1, not {width}")
    if backend == "cpu":
        return twin(backend, "crossings").find_crossings(rays, jitter, spans, grid, width, stop)
    plain = twin("reference", "crossings")
    return plain.find_crossings(rays, jitter, spans, grid, width, stop, backend)
