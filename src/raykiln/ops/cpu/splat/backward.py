"""From 16 splats' screen gradients back to their parameters: `ellipse`, differentiated."""

import numpy as np

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.ops import splat_records as at
from raykiln.ops.cpu.jit import inline
from raykiln.ops.cpu.maths import sigmoid
from raykiln.ops.cpu.simd import Vec, where
from raykiln.ops.cpu.splat.columns import Vec3, column, columns3, set_column, set_columns3
from raykiln.ops.cpu.splat.ellipse import Centres, Shapes, across_axes
from raykiln.ops.cpu.splat.vectors import components, cross, dot, mix, plus, scaled, times
from raykiln.ops.splat_records import View


@inline
def _to_ellipse(sums: np.ndarray, shapes: Shapes, view: View) -> tuple[Vec, Vec, Vec3, Vec3]:
    """The gradients of the centre's x and y, and of `shapes.x` and `shapes.y`.

    With C the inverse covariance and M the second moments of q, the covariance's is ½ C M C.
    """
    per_determinant = 1.0 / shapes.dilated_determinant
    a = (shapes.yy + view.dilation) * per_determinant
    b = 0.0 - shapes.xy * per_determinant
    c = (shapes.xx + view.dilation) * per_determinant
    by_centre_x = a * column(sums, at.SUM_QX) + b * column(sums, at.SUM_QY)
    by_centre_y = b * column(sums, at.SUM_QX) + c * column(sums, at.SUM_QY)

    qxx, qxy, qyy = columns3(sums, at.SUM_QXX)
    by_xx = a * (a * qxx + b * qxy) + b * (a * qxy + b * qyy)
    by_xy = b * (a * qxx + b * qxy) + c * (a * qxy + b * qyy)
    by_yy = b * (b * qxx + c * qxy) + c * (b * qxy + c * qyy)
    if not view.antialiased:
        by_x = mix(shapes.x, by_xx, shapes.y, by_xy)
        return by_centre_x, by_centre_y, by_x, mix(shapes.x, by_xy, shapes.y, by_yy)
    # The fade is the root of the sharp determinant, |x × y|², over the dilated one.
    q = column(sums, at.SUM_Q)
    by_areas = scaled(cross(shapes.x, shapes.y), q / shapes.sharp_determinant)
    by_x = plus(mix(shapes.x, by_xx - q * a, shapes.y, by_xy - q * b), cross(shapes.y, by_areas))
    by_y = plus(mix(shapes.x, by_xy - q * b, shapes.y, by_yy - q * c), cross(by_areas, shapes.x))
    return by_centre_x, by_centre_y, by_x, by_y


@inline
def differentiate(
    rows: np.ndarray,
    sums: np.ndarray,
    centres: Centres,
    shapes: Shapes,
    view: View,
    gradients: np.ndarray,
    by_camera: np.ndarray,
) -> None:
    """Fill the square `gradients`, and add to the seven vectors of `by_camera`."""
    by_centre_x, by_centre_y, by_x, by_y = _to_ellipse(sums, shapes, view)
    jacobian = centres.jacobian
    by_log_scale = plus(times(by_x, shapes.x), times(by_y, shapes.y))
    by_size = by_log_scale[0] + by_log_scale[1] + by_log_scale[2]
    by_along_u = mix(by_x, jacobian.x_by_u, by_y, jacobian.y_by_u)
    by_along_v = mix(by_x, jacobian.x_by_v, by_y, jacobian.y_by_v)

    # Moving a splat moves its centre, and also shrinks and skews its footprint.
    by_u = by_centre_x * jacobian.x_by_u + by_centre_y * jacobian.y_by_u
    by_v = by_centre_x * jacobian.x_by_v + by_centre_y * jacobian.y_by_v
    by_u -= where(centres.u != centres.clamped_u, 0.0, dot(by_along_u, shapes.along_w))
    by_v -= where(centres.v != centres.clamped_v, 0.0, dot(by_along_v, shapes.along_w))
    by_w = 0.0 - by_size - by_u * centres.u - by_v * centres.v
    by_point = scaled(centres.w_by_point, by_w)
    by_mean = scaled((by_point[0] + by_u, by_point[1] + by_v, by_point[2]), centres.inverse_w)

    # The torque about the splat's own axes, in whose terms u and v change along these.
    w_axis = components(centres.w_by_point, shapes.camera_axes)
    u_axis = plus(across_axes(shapes.camera_axes, 0), scaled(w_axis, 0.0 - centres.clamped_u))
    v_axis = plus(across_axes(shapes.camera_axes, 1), scaled(w_axis, 0.0 - centres.clamped_v))
    angles = scaled(shapes.scales, centres.inverse_w)
    torque = plus(
        cross(times(by_along_u, angles), u_axis), cross(times(by_along_v, angles), v_axis)
    )

    clearness = sigmoid(0.0 - column(rows, at.OPACITY_LOGIT))
    by_colour = scaled(columns3(sums, at.SUM_COLOUR), CONSTANT_TERM)
    set_columns3(gradients, at.BY_MOVE, components(by_mean, shapes.camera_axes))
    set_columns3(gradients, at.BY_LOG_SCALE, by_log_scale)
    set_columns3(gradients, at.BY_TURN, torque)
    set_column(gradients, at.BY_OPACITY_LOGIT, column(sums, at.SUM_Q) * clearness)
    set_columns3(gradients, at.BY_BASE_COLOUR, by_colour)
    set_columns3(gradients, at.BY_HIGHER_COLOUR, by_colour)

    by_turn = plus(cross(centres.mean, by_mean), combined(shapes.camera_axes, torque))
    by_focal = by_centre_x * (centres.x - view.cx) + by_centre_y * (centres.y - view.cy) + by_size
    set_columns3(by_camera, 0, plus(columns3(by_camera, 0), by_mean))
    set_columns3(by_camera, 3, plus(columns3(by_camera, 3), by_turn))
    set_column(by_camera, 6, column(by_camera, 6) + by_focal)


@inline
def combined(axes: tuple[Vec3, Vec3, Vec3], amounts: Vec3) -> Vec3:
    """So much of each axis."""
    return plus(mix(axes[0], amounts[0], axes[1], amounts[1]), scaled(axes[2], amounts[2]))
