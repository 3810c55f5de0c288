"""The rows of `splat_records`, as records with one splat in each lane."""

from typing import NamedTuple

import triton
import triton.language as tl

from raykiln.ops import splat_records as at
from raykiln.ops.cuda.shared import harmonics
from raykiln.ops.cuda.vectors import along, load_row, normalised, store_row, vector_at

WIDTH = tl.constexpr(at.WIDTH)
_MEAN = tl.constexpr(at.MEAN)
_LOG_SCALE = tl.constexpr(at.LOG_SCALE)
_ROTATION = tl.constexpr(at.ROTATION)
_OPACITY_LOGIT = tl.constexpr(at.OPACITY_LOGIT)
_BASE_COLOUR = tl.constexpr(at.BASE_COLOUR)
_LEAST_LOG_SCALE = tl.constexpr(at.LEAST_LOG_SCALE)


class Splat(NamedTuple):
    """A row of parameters, in the order of its columns."""

    mean: tl.tuple
    log_scale: tl.tuple
    rotation: tl.tuple
    opacity_logit: tl.tensor
    base_colour: tl.tuple
    least_log_scale: tl.tensor
    spare: tl.tensor


class ScreenSums(NamedTuple):
    """A row of screen gradients, in the order of its columns."""

    q: tl.tensor
    qx: tl.tensor
    qy: tl.tensor
    qxx: tl.tensor
    qxy: tl.tensor
    qyy: tl.tensor
    colour: tl.tuple
    weight: tl.tensor
    error: tl.tensor


@triton.jit
def load_splat(rows: tl.tensor, number: tl.tensor, mask: tl.tensor) -> Splat:
    row = load_row(rows + number * WIDTH, mask, WIDTH)
    return Splat(
        vector_at(row, _MEAN),
        vector_at(row, _LOG_SCALE),
        (row[_ROTATION],) + vector_at(row, _ROTATION + 1),
        row[_OPACITY_LOGIT],
        vector_at(row, _BASE_COLOUR),
        row[_LEAST_LOG_SCALE],
        row[WIDTH - 1],
    )


@triton.jit
def store_splat(rows: tl.tensor, number: tl.tensor, splat: Splat, mask: tl.tensor) -> None:
    shape = splat.mean + splat.log_scale + splat.rotation
    look = (splat.opacity_logit,) + splat.base_colour
    store_row(rows + number * WIDTH, shape + look + (splat.least_log_scale, splat.spare), mask)


@triton.jit
def as_screen_sums(row: tl.tuple) -> ScreenSums:
    q, qx, qy, qxx, qxy, qyy, red, green, blue, weight, error, _ = row
    return ScreenSums(q, qx, qy, qxx, qxy, qyy, (red, green, blue), weight, error)


@triton.jit
def view_basis(splat: Splat, position: tl.tuple) -> tl.tuple:
    """The harmonics of the direction from the camera to the splat."""
    x, y, z = normalised(along(splat.mean, position, -1.0))
    return harmonics(x, y, z)
