"""Adam for the splats that were seen, gathered 16 at a time.

The gradients and the step are worked out with a splat in each lane. Adam itself needs no such
order, so it takes a splat's row as it lies, and the moments are never transposed.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.geometry.quaternions import turned
from raykiln.ops import splat_records as at
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.maths import exp
from raykiln.ops.cpu.simd import LANES, Vec, at_least, at_most, load, read, sqrt, store
from raykiln.ops.cpu.splat.backward import combined, differentiate
from raykiln.ops.cpu.splat.columns import (
    aligned_zeros,
    column,
    columns3,
    read_columns,
    set_column,
    set_columns3,
    transpose,
)
from raykiln.ops.cpu.splat.ellipse import Shapes, centres_of, shapes_of, view_basis
from raykiln.ops.cpu.splat.tickets import TASK, on_all_threads, own_scratch
from raykiln.ops.cpu.splat.vectors import clamp, dot, minus, plus, scaled, times
from raykiln.ops.splat_records import Rates, ScreenGradients, Trainable, View

_turned = inline(turned)


class Scratch(NamedTuple):
    numbers: np.ndarray
    updates: np.ndarray
    has_momentum: np.ndarray
    """1 for the moments' columns that have momentum."""
    sums: np.ndarray
    rows: np.ndarray
    steps: np.ndarray
    """The gradients, and then Adam's directions."""
    basis: np.ndarray
    by_camera: np.ndarray
    harmonics: np.ndarray


def new_scratch(_size: int) -> Scratch:
    updates, has_momentum = aligned_zeros(2, LANES)
    has_momentum[: at.BY_HIGHER_COLOUR] = 1
    sums, rows, steps, basis, by_camera = aligned_zeros(5, LANES, LANES)
    numbers = np.zeros(LANES, np.int32)
    harmonics = aligned_zeros(3 * LANES, LANES)
    return Scratch(numbers, updates, has_momentum, sums, rows, steps, basis, by_camera, harmonics)


@routine
def _adam(moments: np.ndarray, count: int, rates: Rates, scratch: Scratch) -> None:
    """Replace the gradients by Adam's directions, bias corrected by each splat's own count."""
    steps = scratch.steps
    transpose(steps)
    beta1 = column(scratch.has_momentum, 0) * rates.beta1
    for lane in range(count):
        splat = read(scratch.numbers, lane)
        gradient = column(steps, lane)
        mean = gradient + (column(moments, splat) - gradient) * beta1
        square = column(moments, moments.shape[1] + splat)
        square += (gradient * gradient - square) * (1 - rates.beta2)
        set_column(moments, splat, mean)
        set_column(moments, moments.shape[1] + splat, square)
        set_column(steps, lane, mean / (sqrt(square) + at.ADAM_EPSILON))
    transpose(steps)
    updates = column(scratch.updates, 0)
    plain = sqrt(1.0 - exp(updates * np.log(rates.beta2)))
    with_momentum = plain / (1.0 - exp(updates * np.log(rates.beta1)))
    for number in range(at.WIDTH):
        correction = with_momentum if number < at.BY_HIGHER_COLOUR else plain
        set_column(steps, number, column(steps, number) * correction)


@inline
def _resize(rows: np.ndarray, steps: np.ndarray, rates: Rates) -> None:
    a, b, c = minus(
        columns3(rows, at.LOG_SCALE), scaled(columns3(steps, at.BY_LOG_SCALE), rates.log_scale)
    )
    least = column(rows, at.LEAST_LOG_SCALE)
    middle = at_least(at_most(a, b), at_most(at_least(a, b), c))
    most = at_least(middle, least) + rates.most_log_stretch
    set_columns3(
        rows, at.LOG_SCALE, (clamp(a, least, most), clamp(b, least, most), clamp(c, least, most))
    )


@inline
def _turn(rows: np.ndarray, steps: np.ndarray, rates: Rates) -> None:
    x, y, z = columns3(rows, at.ROTATION + 1)
    turn = scaled(columns3(steps, at.BY_TURN), -rates.turn)
    w, x, y, z = _turned((column(rows, at.ROTATION), x, y, z), turn)
    per_length = 1.0 / sqrt(w * w + x * x + y * y + z * z)
    set_column(rows, at.ROTATION, w * per_length)
    set_columns3(rows, at.ROTATION + 1, scaled((x, y, z), per_length))


@inline
def _descend(
    rows: np.ndarray, steps: np.ndarray, shapes: Shapes, pixel_size: Vec, rates: Rates
) -> None:
    at_once = pixel_size * rates.move_pixels
    reach = plus(scaled(shapes.scales, rates.move_sigmas), (at_once, at_once, at_once))
    move = combined(shapes.world_axes, times(columns3(steps, at.BY_MOVE), reach))
    set_columns3(rows, at.MEAN, minus(columns3(rows, at.MEAN), move))
    _resize(rows, steps, rates)
    _turn(rows, steps, rates)
    fading = column(steps, at.BY_OPACITY_LOGIT) * rates.opacity_logit + rates.opacity_decay
    logit = clamp(column(rows, at.OPACITY_LOGIT) - fading, -at.MOST_LOGIT, at.MOST_LOGIT)
    set_column(rows, at.OPACITY_LOGIT, logit)
    darkening = scaled(columns3(steps, at.BY_BASE_COLOUR), rates.base_colour)
    set_columns3(rows, at.BASE_COLOUR, minus(columns3(rows, at.BASE_COLOUR), darkening))


@routine
def _descend_harmonics(
    harmonics: np.ndarray, count: int, degree: int, rate: float, scratch: Scratch
) -> None:
    changes = scratch.harmonics
    step = scaled(columns3(scratch.steps, at.BY_HIGHER_COLOUR), rate / CONSTANT_TERM)
    for term in range(1, (degree + 1) ** 2):
        set_columns3(changes, 3 * term - 3, scaled(step, column(scratch.basis, term)))
    for padding in range(3 * (degree + 1) ** 2 - 3, degree * LANES):
        set_column(changes, padding, simd.broadcast(0.0, LANES))
    for start in range(0, degree * LANES, LANES):
        transpose(changes[start:])
        for lane in range(count):
            place = read(scratch.numbers, lane) * harmonics.shape[1] + start
            store(harmonics, place, load(harmonics, place, LANES) - column(changes, start + lane))


@routine
def _update_group(
    splats: Trainable, count: int, degree: int, view: View, rates: Rates, scratch: Scratch
) -> None:
    """Lanes past `count` repeat the first splat with no gradient, and are not written back."""
    for lane in range(count, LANES):
        scratch.numbers[lane] = scratch.numbers[0]
        set_column(scratch.sums, lane, simd.broadcast(0.0, LANES))
    rows = scratch.rows
    transpose(scratch.sums)
    read_columns(splats.rows, scratch.numbers, 0, rows)
    centres = centres_of(rows, view)
    shapes = shapes_of(rows, centres, view)
    differentiate(rows, scratch.sums, centres, shapes, view, scratch.steps, scratch.by_camera)
    _adam(splats.moments, count, rates, scratch)
    if degree:
        view_basis(rows, view, scratch.basis)
        _descend_harmonics(splats.harmonics, count, degree, rates.higher_colour, scratch)
    _descend(rows, scratch.steps, shapes, sqrt(dot(centres.mean, centres.mean)) / view.fx, rates)
    transpose(rows)
    for lane in range(count):
        set_column(splats.rows, read(scratch.numbers, lane), column(rows, lane))


@inline
def _enrol(splats: Trainable, splat: int, lane: int, degree: int, scratch: Scratch) -> None:
    """Give a splat a lane, count it as seen, and start loading its rows."""
    scratch.numbers[lane] = splat
    own = splats.statistics[splat]
    own[at.UPDATES] += 1
    own[at.VIEWS_SEEN] += 1
    own[at.WEIGHT_SEEN] += scratch.sums[lane, at.SUM_WEIGHT]
    own[at.ERROR_SEEN] += scratch.sums[lane, at.SUM_ERROR]
    scratch.updates[lane] = own[at.UPDATES]
    simd.prefetch(splats.rows, splat * at.WIDTH)
    simd.prefetch(splats.moments, splat * at.WIDTH)
    simd.prefetch(splats.moments, (len(splats.rows) + splat) * at.WIDTH)
    for start in range(0, degree * LANES, LANES):
        simd.prefetch(splats.harmonics, splat * splats.harmonics.shape[1] + start)


@routine
def update_task(
    splats: Trainable,
    degree: int,
    view: View,
    gradients: ScreenGradients,
    rates: Rates,
    task: int,
    by_camera: np.ndarray,
    scratch: Scratch,
) -> None:
    """Update one task's splats, and fill its row of `by_camera`."""
    zero = simd.broadcast(0.0, LANES)
    for number in range(by_camera.shape[1]):
        set_column(scratch.by_camera, number, zero)
    count = 0
    for splat in range(task * TASK, min((task + 1) * TASK, len(splats.rows))):
        sums = zero
        for slot in range(read(gradients.offsets, splat), read(gradients.offsets, splat + 1)):
            sums += column(gradients.parts, slot)
        set_column(scratch.sums, count, sums)
        if simd.mask_bits(sums > 0.0) >> at.SUM_WEIGHT & 1:
            _enrol(splats, splat, count, degree, scratch)
            count += 1
            if count == LANES:
                _update_group(splats, count, degree, view, rates, scratch)
                count = 0
    if count:
        _update_group(splats, count, degree, view, rates, scratch)
    for number in range(by_camera.shape[1]):
        by_camera[task, number] = simd.total(column(scratch.by_camera, number))


@kernel
def _update(
    splats: Trainable,
    degree: int,
    view: View,
    gradients: ScreenGradients,
    rates: Rates,
    by_camera: np.ndarray,
    counter: np.ndarray,
    scratch: Scratch,
) -> None:
    while True:
        task = simd.take_ticket(counter)
        if task >= len(by_camera):
            return
        update_task(splats, degree, view, gradients, rates, task, by_camera, scratch)


def update(
    splats: Trainable, degree: int, view: View, gradients: ScreenGradients, rates: Rates
) -> Tensor:
    tables = Trainable._make(map(array, splats))
    sums = ScreenGradients._make(map(array, gradients))
    rates = Rates._make(map(float, rates))
    by_camera = np.empty((-(-len(splats.rows) // TASK), 7), np.float32)

    def work(counter: np.ndarray) -> None:
        _update(tables, degree, view, sums, rates, by_camera, counter, own_scratch(new_scratch))

    on_all_threads(work, len(by_camera))
    return torch.from_numpy(by_camera.sum(0))
