"""A 3D Gaussian as a view sees it: EWA splatting (Zwicker et al. 2001) through any lens.

A splat's three axes, each one deviation long, land on the screen as three 2D vectors. Their x
parts make one triple and their y parts another, whose dot products are the covariance.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from raykiln.ops import splat_records as at
from raykiln.ops.cuda.shared import distort, rotated_axes
from raykiln.ops.cuda.splat.rows import Splat
from raykiln.ops.cuda.vectors import along, blend, cross, dot, dot_each, normalised, scaled
from raykiln.ops.splat_records import View

_LENS_PROBE = tl.constexpr(at.LENS_PROBE)
_FISHEYE_REACH = tl.constexpr(at.FISHEYE_REACH)


def as_floats(view: View) -> View:
    """Triton would compile a kernel again for other sizes and flags, but never for other floats."""
    names = "width", "height", "fisheye", "has_lens", "antialiased"
    return View(**{**view._asdict(), **{name: float(getattr(view, name)) for name in names}})


class InCamera(NamedTuple):
    """A splat in the camera's axes."""

    mean: tl.tuple
    unit_axes: tl.tuple
    axes: tl.tuple
    """Each is one deviation long."""


class OnPlane(NamedTuple):
    """A splat on the plane of `View`."""

    w_by_point: tl.tuple
    """The gradient of w."""
    w: tl.tensor
    point: tl.tuple
    clamped: tl.tuple
    axes_u: tl.tuple
    axes_v: tl.tuple
    """Where the three axes land."""
    in_front: tl.tensor


class Ellipse(NamedTuple):
    centre: tl.tuple
    x_by_plane: tl.tuple
    y_by_plane: tl.tuple
    """The rows of the Jacobian from the plane to pixels."""
    axes_x: tl.tuple
    axes_y: tl.tuple
    xx: tl.tensor
    xy: tl.tensor
    yy: tl.tensor
    determinant: tl.tensor
    """These four are of the covariance with its dilation."""
    sharp_determinant: tl.tensor
    """Without the dilation."""


@triton.jit
def in_camera(splat: Splat, view: View) -> InCamera:
    w, x, y, z = splat.rotation
    in_world = rotated_axes(w, x, y, z)
    unit_axes: tl.tuple = ()
    axes: tl.tuple = ()
    for axis in tl.static_range(3):
        unit_axes += (dot_each(view.axes, in_world[axis]),)
        axes += (scaled(unit_axes[axis], tl.exp(splat.log_scale[axis])),)
    return InCamera(dot_each(view.axes, along(splat.mean, view.position, -1.0)), unit_axes, axes)


@triton.jit
def component(axes: tl.tuple, INDEX: tl.constexpr) -> tl.tuple:
    return axes[0][INDEX], axes[1][INDEX], axes[2][INDEX]


@triton.jit
def on_plane(splat: InCamera, view: View) -> OnPlane:
    w_by_point = along((0.0, 0.0, 1.0), normalised(splat.mean), view.fisheye)
    distance = dot(splat.mean, w_by_point)
    w = tl.maximum(distance, view.near)
    u = splat.mean[0] / w
    v = splat.mean[1] / w
    boxed_u = tl.minimum(tl.maximum(u, view.low[0]), view.high[0])
    boxed_v = tl.minimum(tl.maximum(v, view.low[1]), view.high[1])
    shrink = tl.minimum(view.radius * tl.rsqrt(boxed_u * boxed_u + boxed_v * boxed_v), 1.0)
    clamped = boxed_u * shrink, boxed_v * shrink
    in_front = distance > view.near
    if view.fisheye > 0:
        in_front &= tl.sqrt(u * u + v * v) < view.radius * _FISHEYE_REACH
    axes_w = dot_each(splat.axes, w_by_point)
    axes_u = blend(component(splat.axes, 0), 1 / w, axes_w, -clamped[0] / w)
    axes_v = blend(component(splat.axes, 1), 1 / w, axes_w, -clamped[1] / w)
    return OnPlane(w_by_point, w, (u, v), clamped, axes_u, axes_v, in_front)


@triton.jit
def _arctangent_ratio(square: tl.tensor) -> tl.tensor:
    """atan(r) / r, from r². Halving the angle three times makes its series a short one."""
    ratio = tl.full(square.shape, 1.0, tl.float32)
    for _ in tl.static_range(3):
        halving = 1 / (1 + tl.sqrt_rn(1 + square))
        ratio *= 2 * halving
        square *= halving * halving
    return ratio * (1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7 - square / 9))))


@triton.jit
def _through_lens(u: tl.tensor, v: tl.tensor, view: View) -> tl.tuple:
    if view.fisheye > 0:
        angle_by_radius = 2 * _arctangent_ratio(u * u + v * v)
        u *= angle_by_radius
        v *= angle_by_radius
    return distort(u, v, view.coefficients)


@triton.jit
def _linearised_lens(point: tl.tuple, view: View) -> tl.tuple:
    """Where a point lands, less the principal point; and the Jacobian's rows there. In pixels."""
    u, v = point
    x, y = point
    x_by_u = tl.full(u.shape, 1.0, tl.float32)
    x_by_v = tl.full(u.shape, 0.0, tl.float32)
    y_by_u = x_by_v
    y_by_v = x_by_u
    if view.has_lens > 0:
        x, y = _through_lens(u, v, view)
        right = _through_lens(u + _LENS_PROBE, v, view)
        left = _through_lens(u - _LENS_PROBE, v, view)
        below = _through_lens(u, v + _LENS_PROBE, view)
        above = _through_lens(u, v - _LENS_PROBE, view)
        x_by_u = (right[0] - left[0]) / (2 * _LENS_PROBE)
        y_by_u = (right[1] - left[1]) / (2 * _LENS_PROBE)
        x_by_v = (below[0] - above[0]) / (2 * _LENS_PROBE)
        y_by_v = (below[1] - above[1]) / (2 * _LENS_PROBE)
    x_by_plane = x_by_u * view.fx, x_by_v * view.fx
    y_by_plane = y_by_u * view.fy, y_by_v * view.fy
    return (x * view.fx, y * view.fy), x_by_plane, y_by_plane


@triton.jit
def on_screen(plane: OnPlane, view: View) -> Ellipse:
    landed, x_by_plane, y_by_plane = _linearised_lens(plane.clamped, view)
    beyond_u = plane.point[0] - plane.clamped[0]
    beyond_v = plane.point[1] - plane.clamped[1]
    x = landed[0] + beyond_u * x_by_plane[0] + beyond_v * x_by_plane[1] + view.cx
    y = landed[1] + beyond_u * y_by_plane[0] + beyond_v * y_by_plane[1] + view.cy
    axes_x = blend(plane.axes_u, x_by_plane[0], plane.axes_v, x_by_plane[1])
    axes_y = blend(plane.axes_u, y_by_plane[0], plane.axes_v, y_by_plane[1])
    xx = dot(axes_x, axes_x) + view.dilation
    xy = dot(axes_x, axes_y)
    yy = dot(axes_y, axes_y) + view.dilation
    # xx·yy − xy², written as a sum of squares (Cauchy–Binet) so that it cannot cancel.
    minors = cross(axes_x, axes_y)
    sharp = dot(minors, minors) + 1e-20
    dilated = sharp + (xx + yy - view.dilation) * view.dilation
    return Ellipse((x, y), x_by_plane, y_by_plane, axes_x, axes_y, xx, xy, yy, dilated, sharp)
