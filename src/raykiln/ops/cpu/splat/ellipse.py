"""Where 16 splats land in a view. `reference.splat.projection` is the same, in fewer lines."""

from typing import NamedTuple

import numpy as np

from raykiln.geometry.harmonics import harmonics
from raykiln.geometry.lenses import distort
from raykiln.geometry.quaternions import rotated_axes
from raykiln.ops import splat_records as at
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.maths import exp
from raykiln.ops.cpu.simd import LANES, Vec, at_least, at_most, broadcast, sqrt, where
from raykiln.ops.cpu.splat.columns import Vec3, column, columns3, set_column
from raykiln.ops.cpu.splat.vectors import (
    atan,
    clamp,
    components,
    cross,
    dot,
    minus,
    mix,
    normalised,
    scaled,
    times,
)
from raykiln.ops.splat_records import View

_distort = inline(distort)
_harmonics = inline(harmonics)
_rotated_axes = inline(rotated_axes)


class Jacobian(NamedTuple):
    """From the plane to pixels."""

    x_by_u: Vec
    x_by_v: Vec
    y_by_u: Vec
    y_by_v: Vec


class Centres(NamedTuple):
    mean: Vec3
    """In the camera's axes."""
    w_by_point: Vec3
    inverse_w: Vec
    distance: Vec
    u: Vec
    v: Vec
    clamped_u: Vec
    clamped_v: Vec
    jacobian: Jacobian
    x: Vec
    y: Vec


class Shapes(NamedTuple):
    """Where it is a triple of numbers, it has one for each of the splat's own axes."""

    world_axes: tuple[Vec3, Vec3, Vec3]
    camera_axes: tuple[Vec3, Vec3, Vec3]
    """Both are of unit length."""
    scales: Vec3
    along_w: Vec3
    """How much a step of one deviation changes w, over w."""
    x: Vec3
    y: Vec3
    """That step, in pixels."""
    xx: Vec
    xy: Vec
    yy: Vec
    """The covariance, before dilation."""
    sharp_determinant: Vec
    dilated_determinant: Vec


@routine
def _through_lens(u: Vec, v: Vec, view: View) -> tuple[Vec, Vec]:
    if view.fisheye:
        radius = at_least(sqrt(u * u + v * v), 1e-9)
        stretch = 2.0 * atan(radius) / radius
        u *= stretch
        v *= stretch
    x, y = _distort(u, v, view.coefficients)
    return x * view.fx, y * view.fy


@inline
def _linearised_lens(u: Vec, v: Vec, view: View) -> tuple[Vec, Vec, Jacobian]:
    if not view.has_lens:
        zero = broadcast(0.0, LANES)
        return u * view.fx, v * view.fy, Jacobian(zero + view.fx, zero, zero, zero + view.fy)
    x, y = _through_lens(u, v, view)
    right = _through_lens(u + at.LENS_PROBE, v, view)
    left = _through_lens(u - at.LENS_PROBE, v, view)
    below = _through_lens(u, v + at.LENS_PROBE, view)
    above = _through_lens(u, v - at.LENS_PROBE, view)
    per_step = 0.5 / at.LENS_PROBE
    jacobian = Jacobian(
        (right[0] - left[0]) * per_step,
        (below[0] - above[0]) * per_step,
        (right[1] - left[1]) * per_step,
        (below[1] - above[1]) * per_step,
    )
    return x, y, jacobian


@inline
def centres_of(rows: np.ndarray, view: View) -> Centres:
    """`rows` is a square of parameters."""
    mean = components(minus(columns3(rows, at.MEAN), view.position), view.axes)
    zero = broadcast(0.0, LANES)
    outward = normalised(mean) if view.fisheye else (zero, zero, zero)
    w_by_point = outward[0], outward[1], outward[2] + 1.0
    distance = dot(mean, w_by_point)
    inverse_w = 1.0 / at_least(distance, view.near)
    u = mean[0] * inverse_w
    v = mean[1] * inverse_w
    clamped_u = clamp(u, view.low[0], view.high[0])
    clamped_v = clamp(v, view.low[1], view.high[1])
    if view.has_lens:
        shrink = at_most(view.radius / sqrt(clamped_u * clamped_u + clamped_v * clamped_v), 1.0)
        clamped_u *= shrink
        clamped_v *= shrink
    if view.fisheye:
        distance = where(sqrt(u * u + v * v) < at.FISHEYE_REACH * view.radius, distance, 0.0)
    x, y, jacobian = _linearised_lens(clamped_u, clamped_v, view)
    x += (u - clamped_u) * jacobian.x_by_u + (v - clamped_v) * jacobian.x_by_v + view.cx
    y += (u - clamped_u) * jacobian.y_by_u + (v - clamped_v) * jacobian.y_by_v + view.cy
    return Centres(
        mean, w_by_point, inverse_w, distance, u, v, clamped_u, clamped_v, jacobian, x, y
    )


@inline
def across_axes(axes: tuple[Vec3, Vec3, Vec3], component: int) -> Vec3:
    return axes[0][component], axes[1][component], axes[2][component]


@inline
def shapes_of(rows: np.ndarray, centres: Centres, view: View) -> Shapes:
    x, y, z = columns3(rows, at.ROTATION + 1)
    world = _rotated_axes(column(rows, at.ROTATION), x, y, z)
    camera = (
        components(world[0], view.axes),
        components(world[1], view.axes),
        components(world[2], view.axes),
    )
    log_scales = columns3(rows, at.LOG_SCALE)
    scales = exp(log_scales[0]), exp(log_scales[1]), exp(log_scales[2])
    angles = scaled(scales, centres.inverse_w)
    along_w = times(components(centres.w_by_point, camera), angles)
    along_u = minus(times(across_axes(camera, 0), angles), scaled(along_w, centres.clamped_u))
    along_v = minus(times(across_axes(camera, 1), angles), scaled(along_w, centres.clamped_v))
    along_x = mix(along_u, centres.jacobian.x_by_u, along_v, centres.jacobian.x_by_v)
    along_y = mix(along_u, centres.jacobian.y_by_u, along_v, centres.jacobian.y_by_v)
    xx = dot(along_x, along_x)
    xy = dot(along_x, along_y)
    yy = dot(along_y, along_y)
    areas = cross(along_x, along_y)
    sharp = dot(areas, areas) + 1e-20
    dilated = sharp + view.dilation * (xx + yy + view.dilation)
    return Shapes(world, camera, scales, along_w, along_x, along_y, xx, xy, yy, sharp, dilated)


@routine
def view_basis(rows: np.ndarray, view: View, basis: np.ndarray) -> None:
    """Fill the square `basis` with the harmonics of the direction from the camera."""
    x, y, z = normalised(minus(columns3(rows, at.MEAN), view.position))
    terms = _harmonics(x, y, z)
    for term in range(LANES):
        set_column(basis, term, terms[term])
