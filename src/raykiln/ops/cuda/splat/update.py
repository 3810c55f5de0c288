"""The way back through the projection, and Adam (Kingma and Ba 2015), in one kernel."""

import triton
import triton.language as tl
from torch import Tensor

from raykiln.geometry.harmonics import CONSTANT_TERM, term_count
from raykiln.ops import splat_records as at
from raykiln.ops.cuda.launch import any_of, block_count, launch, own_items
from raykiln.ops.cuda.shared import rotated_axes, turned
from raykiln.ops.cuda.splat.backward import ShapeGradient, shape_gradient
from raykiln.ops.cuda.splat.ellipse import InCamera, as_floats, in_camera
from raykiln.ops.cuda.splat.projection import SPLATS
from raykiln.ops.cuda.splat.rows import (
    WIDTH,
    ScreenSums,
    Splat,
    as_screen_sums,
    load_splat,
    store_splat,
    view_basis,
)
from raykiln.ops.cuda.vectors import (
    add_totals,
    along,
    cross,
    dot,
    dot_each,
    load_row,
    scaled,
    store_row,
    vector_at,
)
from raykiln.ops.splat_records import Rates, ScreenGradients, Trainable, View

_BY_MOVE = tl.constexpr(at.BY_MOVE)
_BY_LOG_SCALE = tl.constexpr(at.BY_LOG_SCALE)
_BY_TURN = tl.constexpr(at.BY_TURN)
_BY_OPACITY_LOGIT = tl.constexpr(at.BY_OPACITY_LOGIT)
_BY_BASE_COLOUR = tl.constexpr(at.BY_BASE_COLOUR)
_BY_HIGHER_COLOUR = tl.constexpr(at.BY_HIGHER_COLOUR)
_CONSTANT_TERM = tl.constexpr(CONSTANT_TERM)
_MOST_LOGIT = tl.constexpr(at.MOST_LOGIT)
_ADAM_EPSILON = tl.constexpr(at.ADAM_EPSILON)
_SUMMED_COLUMNS = tl.constexpr(12)


@triton.jit
def _sum_parts(gradients: ScreenGradients, number: tl.tensor, real: tl.tensor) -> ScreenSums:
    slot = tl.load(gradients.offsets + number, real, other=0).to(tl.int64)
    end = tl.load(gradients.offsets + number + 1, real, other=0)
    sums = load_row(gradients.parts + slot * WIDTH, slot < end, _SUMMED_COLUMNS)
    while any_of(slot + 1 < end):
        slot += 1
        part = load_row(gradients.parts + slot * WIDTH, slot < end, _SUMMED_COLUMNS)
        sums = _added(sums, part)
    return as_screen_sums(sums)


@triton.jit
def _added(row: tl.tuple, other: tl.tuple) -> tl.tuple:
    total: tl.tuple = ()
    for column in tl.static_range(len(row)):
        total += (row[column] + other[column],)
    return total


@triton.jit
def _descent(
    means: tl.tensor,
    squares: tl.tensor,
    gradient: tl.tuple,
    updates: tl.tensor,
    rates: Rates,
    seen: tl.tensor,
) -> tl.tuple:
    """Updates the moments at these addresses, and gives each column's step at a rate of one."""
    old_means = load_row(means, seen, WIDTH)
    old_squares = load_row(squares, seen, WIDTH)
    square_correction = tl.sqrt(1 - tl.exp(updates * tl.log(rates.beta2)))
    both_corrections = square_correction / (1 - tl.exp(updates * tl.log(rates.beta1)))
    new_means: tl.tuple = ()
    new_squares: tl.tuple = ()
    descent: tl.tuple = ()
    for column in tl.static_range(WIDTH):
        mean = gradient[column]
        square = mean * mean + rates.beta2 * (old_squares[column] - mean * mean)
        correction = square_correction
        if column < _BY_HIGHER_COLOUR:
            mean += rates.beta1 * (old_means[column] - mean)
            correction = both_corrections
        new_means += (mean,)
        new_squares += (square,)
        descent += (-correction * mean / (tl.sqrt(square) + _ADAM_EPSILON),)
    store_row(means, new_means, seen)
    store_row(squares, new_squares, seen)
    return descent


@triton.jit
def _held_in_shape(log_scale: tl.tuple, least: tl.tensor, most_stretch: tl.tensor) -> tl.tuple:
    a = tl.maximum(log_scale[0], least)
    b = tl.maximum(log_scale[1], least)
    c = tl.maximum(log_scale[2], least)
    most = tl.maximum(tl.minimum(a, b), tl.minimum(tl.maximum(a, b), c)) + most_stretch
    return tl.minimum(a, most), tl.minimum(b, most), tl.minimum(c, most)


@triton.jit
def _stepped(splat: Splat, descent: tl.tuple, pixel_size: tl.tensor, rates: Rates) -> Splat:
    w, x, y, z = splat.rotation
    axes = rotated_axes(w, x, y, z)
    mean = splat.mean
    for axis in tl.static_range(3):
        rate = rates.move_pixels * pixel_size + rates.move_sigmas * tl.exp(splat.log_scale[axis])
        mean = along(mean, axes[axis], rate * descent[_BY_MOVE + axis])
    log_scale = along(splat.log_scale, vector_at(descent, _BY_LOG_SCALE), rates.log_scale)
    log_scale = _held_in_shape(log_scale, splat.least_log_scale, rates.most_log_stretch)
    w, x, y, z = turned(splat.rotation, scaled(vector_at(descent, _BY_TURN), rates.turn))
    to_unit = tl.rsqrt(w * w + x * x + y * y + z * z)
    rotation = (w * to_unit,) + scaled((x, y, z), to_unit)
    logit = splat.opacity_logit + rates.opacity_logit * descent[_BY_OPACITY_LOGIT]
    logit = tl.clamp(logit - rates.opacity_decay, -_MOST_LOGIT, _MOST_LOGIT)
    colour = along(splat.base_colour, vector_at(descent, _BY_BASE_COLOUR), rates.base_colour)
    return Splat(mean, log_scale, rotation, logit, colour, splat.least_log_scale, splat.spare)


@triton.jit
def _step_harmonics(
    harmonics: tl.tensor, basis: tl.tuple, change: tl.tuple, terms: tl.tensor, seen: tl.tensor
) -> None:
    """`harmonics` are the splats' own addresses. Each term moves by its basis times `change`."""
    for first in tl.static_range(0, 48, 4):
        wanted = seen & (1 + first // 3 < terms)
        old = load_row(harmonics + first, wanted, 4)
        new: tl.tuple = ()
        for column in tl.static_range(first, first + 4):
            factor = tl.where(1 + column // 3 < terms, basis[1 + column // 3], 0.0)
            new += (old[column - first] + factor * change[column % 3],)
        store_row(harmonics + first, new, wanted)


@triton.jit
def _add_to_camera(out: tl.tensor, splat: InCamera, by: ShapeGradient, seen: tl.tensor) -> None:
    gradient = by.mean + along(by.torque, cross(splat.mean, by.mean), 1.0) + (by.log_focal,)
    of_seen: tl.tuple = ()
    for index in tl.static_range(len(gradient)):
        of_seen += (tl.where(seen, gradient[index], 0.0),)
    add_totals(out, of_seen)


@triton.jit(do_not_specialize=["count", "harmonics_groups", "terms"])
def _update_kernel(
    camera_gradient: tl.tensor,
    splats: Trainable,
    count: tl.tensor,
    harmonics_groups: tl.tensor,
    terms: tl.tensor,
    view: View,
    gradients: ScreenGradients,
    rates: Rates,
    SPLATS: tl.constexpr,
) -> None:
    number = own_items(SPLATS)
    sums = _sum_parts(gradients, number, number < count)
    seen = sums.weight > 0
    statistics = load_row(splats.statistics + 4 * number, seen, 4)
    statistics = _added(statistics, (1.0, 1.0, sums.weight, sums.error))
    store_row(splats.statistics + 4 * number, statistics, seen)

    splat = load_splat(splats.rows, number, seen)
    placed = in_camera(splat, view)
    by = shape_gradient(placed, sums, view)
    _add_to_camera(camera_gradient, placed, by, seen)
    by_move = dot_each(placed.unit_axes, by.mean)
    by_turn = dot_each(placed.unit_axes, by.torque)
    by_logit = sums.q * tl.sigmoid(-splat.opacity_logit)
    by_colour = scaled(sums.colour, _CONSTANT_TERM)
    gradient = by_move + by.log_scale + by_turn + (by_logit,) + by_colour + by_colour

    means = splats.moments + number * WIDTH
    squares = splats.moments + (count + number) * WIDTH
    descent = _descent(means, squares, gradient, statistics[0], rates, seen)
    pixel_size = tl.sqrt(dot(placed.mean, placed.mean)) / view.fx
    store_splat(splats.rows, number, _stepped(splat, descent, pixel_size, rates), seen)
    change = scaled(vector_at(descent, _BY_HIGHER_COLOUR), rates.higher_colour / _CONSTANT_TERM)
    harmonics = splats.harmonics + number * harmonics_groups * WIDTH
    _step_harmonics(harmonics, view_basis(splat, view.position), change, terms, seen)


def update(
    splats: Trainable, degree: int, view: View, gradients: ScreenGradients, rates: Rates
) -> Tensor:
    camera_gradient = splats.rows.new_zeros(7)
    launch(
        _update_kernel,
        block_count(len(splats.rows), SPLATS),
        camera_gradient=camera_gradient,
        splats=splats,
        count=len(splats.rows),
        harmonics_groups=splats.harmonics.shape[1] // at.WIDTH,
        terms=term_count(degree),
        view=as_floats(view),
        gradients=gradients,
        rates=Rates(*map(float, rates)),
        SPLATS=SPLATS,
    )
    return camera_gradient
