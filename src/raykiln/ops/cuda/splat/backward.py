"""From a splat's screen gradient back through `ellipse`, to its mean and its axes."""

from typing import NamedTuple

import triton
import triton.language as tl

from raykiln.ops.cuda.splat.ellipse import Ellipse, InCamera, OnPlane, on_plane, on_screen
from raykiln.ops.cuda.splat.rows import ScreenSums
from raykiln.ops.cuda.vectors import along, blend, cross, dot, dot_each, scaled
from raykiln.ops.splat_records import View


class ShapeGradient(NamedTuple):
    """In the camera's axes."""

    mean: tl.tuple
    log_scale: tl.tuple
    torque: tl.tuple
    """By a turn of the splat about its own mean."""
    log_focal: tl.tensor


@triton.jit
def _screen_gradients(seen: Ellipse, sums: ScreenSums, view: View) -> tl.tuple:
    """By the centre, and by the x and the y parts of the axes.

    With Σ the covariance and M the second moments of q, an axis s has the gradient Σ⁻¹MΣ⁻¹s.
    Σ⁻¹s is half the gradient of log det Σ, which cross products give without cancelling.
    """
    inverse = 1 / seen.determinant
    xx = seen.xx * inverse
    xy = seen.xy * inverse
    yy = seen.yy * inverse
    by_centre = yy * sums.qx - xy * sums.qy, xx * sums.qy - xy * sums.qx

    minors = cross(seen.axes_x, seen.axes_y)
    area_by_x = cross(seen.axes_y, minors)
    area_by_y = cross(minors, seen.axes_x)
    solved_x = blend(area_by_x, inverse, seen.axes_x, inverse * view.dilation)
    solved_y = blend(area_by_y, inverse, seen.axes_y, inverse * view.dilation)
    moment_x = blend(solved_x, sums.qxx, solved_y, sums.qxy)
    moment_y = blend(solved_x, sums.qxy, solved_y, sums.qyy)
    by_x = blend(moment_x, yy, moment_y, -xy)
    by_y = blend(moment_y, xx, moment_x, -xy)

    by_log_fade = sums.q * view.antialiased
    by_area = by_log_fade / seen.sharp_determinant
    by_x = along(along(by_x, area_by_x, by_area), solved_x, -by_log_fade)
    by_y = along(along(by_y, area_by_y, by_area), solved_y, -by_log_fade)
    return by_centre, by_x, by_y


@triton.jit
def _mean_gradient(
    splat: InCamera, plane: OnPlane, by_point: tl.tuple, by_u: tl.tuple, by_v: tl.tuple
) -> tl.tuple:
    """The mean moves the centre, and also sets the slant and the scale at which the axes land."""
    u, v = plane.point
    axes_w = scaled(dot_each(splat.axes, plane.w_by_point), 1 / plane.w)
    u_gradient = by_point[0] - tl.where(plane.clamped[0] == u, dot(by_u, axes_w), 0.0)
    v_gradient = by_point[1] - tl.where(plane.clamped[1] == v, dot(by_v, axes_w), 0.0)
    by_shrinking = dot(by_u, plane.axes_u) + dot(by_v, plane.axes_v)
    by_log_w = -(by_shrinking + u_gradient * u + v_gradient * v)
    return scaled(along((u_gradient, v_gradient, 0.0), plane.w_by_point, by_log_w), 1 / plane.w)


@triton.jit
def shape_gradient(splat: InCamera, sums: ScreenSums, view: View) -> ShapeGradient:
    plane = on_plane(splat, view)
    seen = on_screen(plane, view)
    by_centre, by_x, by_y = _screen_gradients(seen, sums, view)
    x_by_u, x_by_v = seen.x_by_plane
    y_by_u, y_by_v = seen.y_by_plane
    by_u = blend(by_x, x_by_u, by_y, y_by_u)
    by_v = blend(by_x, x_by_v, by_y, y_by_v)
    by_point = (
        by_centre[0] * x_by_u + by_centre[1] * y_by_u,
        by_centre[0] * x_by_v + by_centre[1] * y_by_v,
    )

    by_w = blend(by_u, -plane.clamped[0], by_v, -plane.clamped[1])
    by_log_scale: tl.tuple = ()
    torque = 0.0, 0.0, 0.0
    for axis in tl.static_range(3):
        by_axis = along((by_u[axis], by_v[axis], 0.0), plane.w_by_point, by_w[axis])
        by_log_scale += (dot(splat.axes[axis], by_axis) / plane.w,)
        torque = along(torque, cross(splat.axes[axis], by_axis), 1 / plane.w)

    by_log_focal = by_log_scale[0] + by_log_scale[1] + by_log_scale[2]
    by_log_focal += by_centre[0] * (seen.centre[0] - view.cx)
    by_log_focal += by_centre[1] * (seen.centre[1] - view.cy)
    by_mean = _mean_gradient(splat, plane, by_point, by_u, by_v)
    return ShapeGradient(by_mean, by_log_scale, torque, by_log_focal)
