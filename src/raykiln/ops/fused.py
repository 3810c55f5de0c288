"""The hash-grid model's fast path: rays in; colours, or the gradients of the loss, out.

It fuses the other ops, and stops each ray at its surface. Its specification is the autograd path
of `volume.marched.MarchedModel` over a `methods.ngp.field.GridField`. All is in local space.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.adam import SampleGradients
from raykiln.ops.dispatch import check, twin
from raykiln.ops.hashgrid import FEATURES, GridLayout
from raykiln.ops.march import MarchGrid, check_rays
from raykiln.ops.mlp import check_network
from raykiln.runtime.devices import Backend

MAX_LOG_DENSITY = 15.0
HEAD_FEATURES = 16
"""What the trunk hands to a colour network. The first is the log-density."""
HEAD_TERMS = 16
"""Spherical harmonics of the direction that a colour network sees."""
UNIFORM_FRACTION = 0.25
"""Of the samples drawn for the backward pass, this fraction is drawn whatever their gradient."""

# A row of `Gradients.by_ray`.
BY_ORIGIN = slice(0, 3)
BY_DIRECTION = slice(3, 6)
"""Through where the samples are, and not through the colour's dependence on the direction."""
BY_LOG_GAIN = slice(6, 9)
"""By the logarithm of a factor on each channel of the colour that the ray gathered."""
RAY_GRADIENTS = 9


@dataclass(frozen=True)
class FusedField:
    """A hash-grid field's own tensors, which the fast path reads in place."""

    layout: GridLayout
    table: Tensor
    trunk: Tensor
    trunk_widths: tuple[int, ...]
    head: Tensor
    head_widths: tuple[int, ...]
    """Empty for an SH head: the trunk then gives log-density, and `terms` each of R, G and B."""
    terms: int
    codes: Tensor
    """(frames, 0 or 16): appearance, appended to the colour network's input."""
    density_scale: float
    """Density is this × exp(the trunk's first output) / reach."""
    widest_footprint: float = 0.0
    """In the unit cube. At 0 the rays' footprints are ignored: see `ops.footprints`."""
    lobes: Tensor | None = None
    """(terms, 4): spherical Gaussians, which an SH head then uses in place of harmonics."""

    def __post_init__(self) -> None:
        check("table", self.table, (self.layout.entries, FEATURES))
        check("codes", self.codes, (None, None))
        if self.lobes is not None:
            check("lobes", self.lobes, (self.terms, 4))
        check_network("trunk", self.trunk, self.trunk_widths)
        inputs = self.trunk_widths[0]
        outputs = self.trunk_widths[-1]
        if self.head_widths:
            check_network("head", self.head, self.head_widths)
            fits = (outputs, self.terms) == (HEAD_FEATURES, HEAD_TERMS)
            fits &= self.head_widths[0] == HEAD_FEATURES + HEAD_TERMS + self.codes.shape[1]
        else:
            fits = 1 <= self.terms <= 25 and outputs > 3 * self.terms and not self.codes.shape[1]
        if not fits or inputs != self.layout.width or not len(self.codes):
            raise ValueError("the grid, the networks and the codes do not fit together")


class Cutoffs(NamedTuple):
    alpha: float
    """A sample more transparent than this is dropped before its colour is computed."""
    transmittance: float
    """A ray is closed here: see `ops.composite`."""


class Loss(NamedTuple):
    huber: float
    """The colour error past which the loss is linear."""
    distortion: float
    """The weight of Mip-NeRF 360's distortion loss, with distance measured in march steps."""
    near: float
    """Gradients of samples closer than this are scaled by (t / near)². 0 turns that off."""


class Batch(NamedTuple):
    """R training rays."""

    rays: Rays
    frames: Tensor
    """int32 (R,)"""
    jitter: Tensor
    """(R,), in [0, 1)."""
    targets: Tensor
    """(R, 3): the pixels, composited on the backgrounds."""
    backgrounds: Tensor
    """(R, 3)"""
    weights: Tensor
    """(R,): the loss is the sum over rays of weight × the ray's loss."""
    spans: Tensor | None = None
    """(R, 2): the world distances between which each ray is traced. By default, all of it."""
    footprints: Tensor | None = None
    """(R,): the width of each ray's pixel at a distance of 1. By default, 0."""

    def map(self, change: Callable[..., Tensor], *others: "Batch") -> "Batch":
        """`change` takes each tensor, and the same one of each of `others`."""
        rays = map(change, self.rays, *(other.rays for other in others))
        columns = zip(self[1:], *(other[1:] for other in others), strict=True)
        rest: list[Any] = [None if same[0] is None else change(*same) for same in columns]
        return Batch(Rays(*rays), *rest)

    def select(self, index: slice | Tensor) -> "Batch":
        return self.map(lambda tensor: tensor[index])

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device))


class Gradients(NamedTuple):
    dense: list[Tensor]
    """Of a model's parameters, in its own order. From the fast path: trunk, head, codes."""
    sparse: SampleGradients | None
    """Of the hash table, from the fast path. Valid until its next call."""
    errors: Tensor
    """(R,): each ray's mean squared colour error."""
    samples: Tensor
    """(): how many samples were composited."""
    by_ray: Tensor | None = None
    """(R, 9), if it was asked for."""


class FastPath:
    """Owns the buffers of one field. Use it from one thread at a time."""

    def __init__(self, field: FusedField, capacity: int, backend: Backend) -> None:
        """At most `capacity` samples of a batch reach the table's gradient."""
        self._twin = twin(backend, "fused").FastPath(field, capacity)

    def render(
        self,
        rays: Rays,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        footprints: Tensor | None = None,
    ) -> Tensor:
        """(R, 5): colour, opacity and distance, all sums over the samples' weights."""
        jitter = spans.new_full((len(spans),), 0.5)
        check_rays(rays, jitter, spans)
        if footprints is not None:
            check("footprints", footprints, (len(spans),))
        return self._twin.render(rays, jitter, spans, march_grid, cutoffs, footprints)

    def gradients(
        self,
        batch: Batch,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        loss: Loss,
        backward_fraction: float,
        ray_levels: int | None = None,
    ) -> Gradients:
        """With `backward_fraction` under 1, about that much of the samples is backpropagated.

        They are drawn by the size of their gradients, and reweighted, so the result is unbiased.
        `ray_levels` asks for the rays' gradients, through that many of the grid's coarsest levels.
        """
        check_rays(batch.rays, batch.jitter, spans)
        count = len(spans)
        check("frames", batch.frames, (count,), torch.int32)
        check("targets", batch.targets, (count, 3))
        check("backgrounds", batch.backgrounds, (count, 3))
        check("weights", batch.weights, (count,))
        if batch.footprints is not None:
            check("footprints", batch.footprints, (count,))
        return self._twin.gradients(
            batch, spans, march_grid, cutoffs, loss, float(backward_fraction), ray_levels
        )
