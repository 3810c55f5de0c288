"""What the fast path's forward kernel leaves for its backward kernel."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.vectors import along, load_vector

RAY_WIDTH = tl.constexpr(16)
SAMPLE_WIDTH = tl.constexpr(10)


class Sums(NamedTuple):
    """Over some of a ray's samples, each times its weight."""

    colour: tl.tuple
    opacity: tl.tensor
    distance: tl.tensor
    step: tl.tensor
    """Of the march step's number, which is the distance that the distortion loss measures."""
    distortion: tl.tensor


class RayLoss(NamedTuple):
    """A ray's loss, as far as the backward pass needs it."""

    colour_gradient: tl.tuple
    background: tl.tuple
    distortion_gradient: tl.tensor


class Sample(NamedTuple):
    front_colour: tl.tuple
    front_step: tl.tensor
    front_distortion: tl.tensor
    """These three are its ray's `Sums` up to and with itself."""
    step: tl.tensor
    distance: tl.tensor
    optical_depth: tl.tensor
    weight: tl.tensor
    transmittance: tl.tensor
    """Behind it. It is 0 if the sample closed its ray."""


class Record(NamedTuple):
    """The samples that were composited, in no order."""

    found: Tensor
    """int64 (): how many, counting those past the capacity."""
    rays: Tensor
    """int32 (capacity,)"""
    points: Tensor
    """(3, capacity), in the unit cube."""
    samples: Tensor
    """(SAMPLE_WIDTH, capacity): a `Sample` in each column."""
    encodings: Tensor
    """float16 (capacity, width)"""
    widths: Tensor
    """(capacity,): of the samples' pixels in the unit cube, if the rays have footprints."""


@triton.jit
def _store_all(first: tl.tensor, stride: tl.tensor, values: tl.tuple, mask: tl.tensor) -> None:
    for index in tl.static_range(len(values)):
        tl.store(first + index * stride, tl.reshape(values[index], mask.shape), mask)


@triton.jit
def store_sums(rows: tl.tensor, sums: Sums, mask: tl.tensor) -> None:
    """`rows` are the rays' own addresses. Each row has a `Sums`, then in training a `RayLoss`."""
    rest = sums.opacity, sums.distance, sums.step, sums.distortion
    _store_all(rows, 1, sums.colour + rest, mask)


@triton.jit
def load_sums(rows: tl.tensor, mask: tl.tensor) -> Sums:
    opacity, distance, step = load_vector(rows + 3, mask)
    return Sums(load_vector(rows, mask), opacity, distance, step, tl.load(rows + 6, mask, 0.0))


@triton.jit
def store_loss(rows: tl.tensor, loss: RayLoss, mask: tl.tensor) -> None:
    values = loss.colour_gradient + loss.background + (loss.distortion_gradient,)
    _store_all(rows + 8, 1, values, mask)


@triton.jit
def load_loss(rows: tl.tensor, mask: tl.tensor) -> RayLoss:
    distortion_gradient = tl.load(rows + 14, mask, other=0.0)
    return RayLoss(load_vector(rows + 8, mask), load_vector(rows + 11, mask), distortion_gradient)


@triton.jit
def over_background(sums: Sums, background: tl.tuple) -> tl.tuple:
    return along(sums.colour, background, 1 - sums.opacity)


@triton.jit
def store_sample(
    record: Record, slot: tl.tensor, capacity: tl.tensor, sample: Sample, mask: tl.tensor
) -> None:
    front = sample.front_colour + (sample.front_step, sample.front_distortion)
    own = sample.step, sample.distance, sample.optical_depth, sample.weight, sample.transmittance
    _store_all(record.samples + slot, capacity, front + own, mask)


@triton.jit
def load_sample(record: Record, slot: tl.tensor, capacity: tl.tensor, mask: tl.tensor) -> Sample:
    values: tl.tuple = ()
    for index in tl.static_range(SAMPLE_WIDTH):
        values += (tl.load(record.samples + index * capacity + slot, mask, other=0.0),)
    red, green, blue, front_step, distortion, step, distance, depth, weight, transmittance = values
    colour = red, green, blue
    return Sample(colour, front_step, distortion, step, distance, depth, weight, transmittance)
