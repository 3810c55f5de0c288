"""Screen gradients go back through the projection by autograd, and then into Adam."""

import torch
from torch import Tensor
from torch.linalg import cross

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.geometry.quaternions import axes_of, turned
from raykiln.ops import splat_records as at
from raykiln.ops.reference.splat.projection import Ellipses, ellipses, in_camera, view_basis
from raykiln.ops.splat import summed
from raykiln.ops.splat_records import Rates, ScreenGradients, Trainable, View


def _linearised_loss(seen: Ellipses, sums: Tensor) -> Tensor:
    """Σ q × log(alpha) over the pixels, less a constant. It has the gradient of the true loss."""
    xx, xy, yy = seen.covariances.unbind(1)
    shift_x, shift_y = (seen.centres - seen.centres.detach()).unbind(1)
    moment_xx = sums[:, at.SUM_QXX] - 2 * shift_x * sums[:, at.SUM_QX]
    moment_xy = sums[:, at.SUM_QXY] - shift_x * sums[:, at.SUM_QY] - shift_y * sums[:, at.SUM_QX]
    moment_yy = sums[:, at.SUM_QYY] - 2 * shift_y * sums[:, at.SUM_QY]
    exponent = (yy * moment_xx - 2 * xy * moment_xy + xx * moment_yy) / seen.determinants
    return (sums[:, at.SUM_Q] * seen.fade.log() - 0.5 * exponent).sum()


@torch.enable_grad()
def _gradients(rows: Tensor, sums: Tensor, view: View) -> tuple[Tensor, Tensor, Tensor]:
    """Rows laid out as the moments are; the camera's gradient; and a pixel's size at each splat."""
    means, unit_axes = in_camera(rows, view)
    axes = unit_axes * rows[:, at.LOG_SCALE : at.LOG_SCALE + 3, None].exp()
    seen = ellipses(means.requires_grad_(), axes.requires_grad_(), view)
    loss = _linearised_loss(seen, sums)
    by_mean, by_axes, by_centre = torch.autograd.grad(loss, [means, axes, seen.centres])
    with torch.no_grad():
        torque = cross(axes, by_axes).sum(1)
        by_log_scale = (axes * by_axes).sum(2)
        by_colour = sums[:, at.SUM_COLOUR : at.SUM_COLOUR + 3] * CONSTANT_TERM
        columns = [
            (unit_axes * by_mean[:, None]).sum(2),
            by_log_scale,
            (unit_axes * torque[:, None]).sum(2),
            sums[:, at.SUM_Q, None] * torch.sigmoid(-rows[:, at.OPACITY_LOGIT, None]),
            by_colour,
            by_colour,
        ]
        off_centre = seen.centres - rows.new_tensor([view.cx, view.cy])
        by_focal = (by_centre * off_centre).sum() + by_log_scale.sum()
        camera = torch.cat(
            [by_mean.sum(0), (cross(means, by_mean) + torque).sum(0), by_focal[None]]
        )
        return torch.cat(columns, 1), camera, means.norm(dim=1) / view.fx


def _adam_directions(splats: Trainable, seen: Tensor, gradient: Tensor, rates: Rates) -> Tensor:
    beta1 = gradient.new_full((at.WIDTH,), rates.beta1)
    beta1[at.BY_HIGHER_COLOUR :] = 0
    mean = torch.lerp(gradient, splats.moments[0, seen], beta1)
    square = torch.lerp(gradient.square(), splats.moments[1, seen], rates.beta2)
    splats.moments[:, seen] = torch.stack([mean, square])
    updates = splats.statistics[seen, at.UPDATES, None]
    correction = (1 - rates.beta2**updates).sqrt() / (1 - beta1**updates)
    return correction * mean / (square.sqrt() + at.ADAM_EPSILON)


@torch.no_grad()
def update(
    splats: Trainable, degree: int, view: View, gradients: ScreenGradients, rates: Rates
) -> Tensor:
    sums = summed(gradients)
    seen = (sums[:, at.SUM_WEIGHT] > 0).nonzero()[:, 0]
    sums, rows = sums[seen], splats.rows[seen]
    ones = torch.ones_like(sums[:, 0])
    tally = [ones, ones, sums[:, at.SUM_WEIGHT], sums[:, at.SUM_ERROR]]
    splats.statistics[seen] += torch.stack(tally, 1)
    gradient, by_camera, pixel_sizes = _gradients(rows, sums, view)
    directions = _adam_directions(splats, seen, gradient, rates)
    move, grow, turn, fade, base, higher = (-directions).split([3, 3, 3, 1, 3, 3], 1)

    basis = view_basis(rows, degree, view)[:, 1:] / CONSTANT_TERM
    change = rates.higher_colour * (basis[..., None] * higher[:, None]).flatten(1)
    splats.harmonics[seen, : change.shape[1]] += change

    means, log_scales, rotations, logits, colours, floors, _ = rows.split([3, 3, 4, 1, 3, 1, 1], 1)
    move *= rates.move_pixels * pixel_sizes[:, None] + rates.move_sigmas * log_scales.exp()
    means += (move[..., None] * axes_of(rotations)).sum(1)
    log_scales.add_(grow, alpha=rates.log_scale).clamp_min_(floors)
    log_scales.clamp_max_(log_scales.sort(1).values[:, 1:2] + rates.most_log_stretch)
    rotated = turned(rotations.unbind(1), (rates.turn * turn).unbind(1))
    rotations.copy_(torch.nn.functional.normalize(torch.stack(rotated, 1)))
    logits += rates.opacity_logit * fade - rates.opacity_decay
    logits.clamp_(-at.MOST_LOGIT, at.MOST_LOGIT)
    colours += rates.base_colour * base
    splats.rows[seen] = rows
    return by_camera
