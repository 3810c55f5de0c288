"""Footprints and boxes, 16 splats at a time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.ops import splat_records as at
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel, routine
from raykiln.ops.cpu.maths import sigmoid
from raykiln.ops.cpu.simd import LANES, Vec, at_least, floor, sqrt, store, to_int, where
from raykiln.ops.cpu.splat.columns import (
    aligned_zeros,
    column,
    columns3,
    read_columns,
    set_column,
    transpose,
)
from raykiln.ops.cpu.splat.ellipse import across_axes, centres_of, shapes_of, view_basis
from raykiln.ops.cpu.splat.tickets import TASK, on_all_threads, own_scratch
from raykiln.ops.cpu.splat.vectors import clamp, dot, log, plus, scaled, times
from raykiln.ops.splat_records import Projected, View, Workspace


class Scratch(NamedTuple):
    numbers: np.ndarray
    rows: np.ndarray
    basis: np.ndarray
    footprints: np.ndarray
    harmonics: np.ndarray
    """Three squares."""


def new_scratch(_size: int) -> Scratch:
    rows, basis, footprints = aligned_zeros(3, LANES, LANES)
    harmonics = aligned_zeros(3 * LANES, LANES)
    return Scratch(np.zeros(LANES, np.int32), rows, basis, footprints, harmonics)


@inline
def _pixel_span(centre: Vec, half: Vec, size: int) -> tuple[Vec, Vec]:
    return clamp(floor(centre - half + 0.5), 0.0, size), clamp(
        floor(centre + half + 0.5), 0.0, size
    )


@routine
def _shape(rows: np.ndarray, view: View, first: int, footprints: np.ndarray, out: Projected) -> int:
    """Everything but the colours. Gives a bit for each splat that is seen."""
    centres = centres_of(rows, view)
    shapes = shapes_of(rows, centres, view)
    xx = shapes.xx + view.dilation
    yy = shapes.yy + view.dilation
    per_determinant = 1.0 / shapes.dilated_determinant
    opacity = sigmoid(column(rows, at.OPACITY_LOGIT))
    if view.antialiased:
        opacity *= sqrt(shapes.sharp_determinant * per_determinant)

    reach_squared = 2.0 * log(at_least(opacity / at.LEAST_ALPHA, 1.0))
    left, right = _pixel_span(centres.x, sqrt(reach_squared * xx), view.width)
    top, bottom = _pixel_span(centres.y, sqrt(reach_squared * yy), view.height)
    seen = (right > left) & (bottom > top) & (centres.distance > view.near) & (per_determinant > 0)
    count = len(out.distances)
    store(out.boxes, first, to_int(where(seen, left, 0.0)))
    store(out.boxes, count + first, to_int(where(seen, top, 0.0)))
    store(out.boxes, 2 * count + first, to_int(where(seen, right, 0.0)))
    store(out.boxes, 3 * count + first, to_int(where(seen, bottom, 0.0)))
    store(out.distances, first, centres.distance)

    along_z = times(across_axes(shapes.camera_axes, 2), shapes.scales)
    with_x = dot(along_z, shapes.x) * per_determinant
    with_y = dot(along_z, shapes.y) * per_determinant
    per_yy = 1.0 / yy
    set_column(footprints, at.CENTRE_X, centres.x)
    set_column(footprints, at.CENTRE_Y, centres.y)
    set_column(footprints, at.SHARPNESS_X, sqrt(yy * per_determinant))
    set_column(footprints, at.SHARPNESS_Y, sqrt(per_yy))
    set_column(footprints, at.SHEAR, shapes.xy * per_yy)
    set_column(footprints, at.OPACITY, opacity)
    set_column(footprints, at.DEPTH, centres.mean[2])
    set_column(footprints, at.DEPTH_BY_X, yy * with_x - shapes.xy * with_y)
    set_column(footprints, at.DEPTH_BY_Y, xx * with_y - shapes.xy * with_x)
    return simd.mask_bits(seen)


@routine
def _colour(harmonics: np.ndarray, degree: int, view: View, scratch: Scratch) -> None:
    view_basis(scratch.rows, view, scratch.basis)
    for start in range(0, degree * LANES, LANES):
        read_columns(harmonics, scratch.numbers, start, scratch.harmonics[start:])
    colour = scaled(columns3(scratch.rows, at.BASE_COLOUR), column(scratch.basis, 0))
    for term in range(1, (degree + 1) ** 2):
        coefficients = columns3(scratch.harmonics, 3 * term - 3)
        colour = plus(colour, scaled(coefficients, column(scratch.basis, term)))
    for channel in range(3):
        set_column(scratch.footprints, at.COLOUR + channel, at_least(colour[channel] + 0.5, 0.0))


@routine
def project_range(
    rows: np.ndarray,
    harmonics: np.ndarray,
    degree: int,
    view: View,
    start: int,
    stop: int,
    out: Projected,
    scratch: Scratch,
) -> None:
    """`out` has room for 16 splats or more, and may have more than there are."""
    for group in range(start, stop, LANES):
        first = min(group, len(out.distances) - LANES)  # the last group may overlap the one before
        for lane in range(LANES):
            scratch.numbers[lane] = min(first + lane, len(rows) - 1)
        read_columns(rows, scratch.numbers, 0, scratch.rows)
        if _shape(scratch.rows, view, first, scratch.footprints, out):
            _colour(harmonics, degree, view, scratch)
            for unused in range(at.DEPTH_BY_Y + 1, at.WIDTH):
                set_column(scratch.footprints, unused, simd.broadcast(0.0, LANES))
            transpose(scratch.footprints)
            for lane in range(LANES):
                set_column(out.footprints, first + lane, column(scratch.footprints, lane))


@kernel
def _project(
    rows: np.ndarray,
    harmonics: np.ndarray,
    degree: int,
    view: View,
    out: Projected,
    counter: np.ndarray,
    scratch: Scratch,
) -> None:
    while True:
        start = simd.take_ticket(counter) * TASK
        if start >= len(rows):
            return
        stop = min(start + TASK, len(rows))
        project_range(rows, harmonics, degree, view, start, stop, out, scratch)


def room_to_project(count: int, space: Workspace) -> Projected:
    return Projected(
        space.empty("footprints", count, at.WIDTH),
        space.empty("boxes", 4, count, dtype=torch.int32),
        space.empty("distances", count),
    )


def project(
    rows: Tensor, harmonics: Tensor, degree: int, view: View, space: Workspace
) -> Projected:
    count = len(rows)
    out = room_to_project(max(count, LANES), space)
    tables = array(rows), array(harmonics)
    arrays = Projected._make(map(array, out))
    on_all_threads(
        lambda counter: _project(*tables, degree, view, arrays, counter, own_scratch(new_scratch)),
        -(-count // TASK),
    )
    if count < LANES:
        footprints, boxes, distances = out
        return Projected(footprints[:count], boxes[:, :count].contiguous(), distances[:count])
    return out
