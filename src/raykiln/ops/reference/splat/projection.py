"""From 3D Gaussians to their footprints: EWA splatting (Zwicker et al. 2001) through any lens."""

from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.geometry.harmonics import sh_basis, term_count
from raykiln.geometry.lenses import distort
from raykiln.geometry.quaternions import axes_of
from raykiln.ops import splat_records as at
from raykiln.ops.splat_records import Projected, View, Workspace


class Ellipses(NamedTuple):
    centres: Tensor
    """(N, 2), in pixels."""
    covariances: Tensor
    """(N, 3): xx, xy and yy, with the dilation."""
    determinants: Tensor
    """(N,), of those."""
    fade: Tensor
    """(N,): the factor of the opacity that makes up for the dilation."""
    depth_covariances: Tensor
    """(N, 2): of z-depth with x and with y."""
    distances: Tensor
    """(N,): the w of `View`."""
    in_front: Tensor
    """bool (N,)"""


def in_camera(rows: Tensor, view: View) -> tuple[Tensor, Tensor]:
    """The means (N, 3) and the splats' unit axes (N, axis, 3), in the camera's axes."""
    camera = rows.new_tensor(view.axes)
    means = (rows[:, at.MEAN : at.MEAN + 3] - rows.new_tensor(view.position)) @ camera.T
    return means, axes_of(rows[:, at.ROTATION : at.ROTATION + 4]) @ camera.T


def _through_lens(plane: Tensor, view: View) -> Tensor:
    if view.fisheye:
        radius = plane.norm(dim=1, keepdim=True).clamp_min(1e-9)
        plane = plane * (2 * radius.atan() / radius)
    return torch.stack(distort(plane[:, 0], plane[:, 1], plane.new_tensor(view.coefficients)), 1)


def _linearised_lens(plane: Tensor, view: View) -> tuple[Tensor, Tensor]:
    """Where points (N, 2) land, and the Jacobian there, as (N, from, to)."""
    if not view.has_lens:
        return plane, torch.eye(2).to(plane).expand(len(plane), 2, 2)
    steps = at.LENS_PROBE * torch.eye(2).to(plane)
    changes = [_through_lens(plane + s, view) - _through_lens(plane - s, view) for s in steps]
    return _through_lens(plane, view), torch.stack(changes, 1) / (2 * at.LENS_PROBE)


def ellipses(means: Tensor, axes: Tensor, view: View) -> Ellipses:
    """Of splats in the camera's axes, whose `axes` (N, axis, 3) are one deviation long."""
    w_by_point = means.new_tensor([0, 0, 1]).expand_as(means)
    if view.fisheye:
        w_by_point = w_by_point + torch.nn.functional.normalize(means.detach(), eps=1e-30)
    distances = (means * w_by_point).sum(1)
    w = distances.clamp_min(view.near)[:, None]
    plane = means[:, :2] / w
    clamped = plane.clamp(means.new_tensor(view.low), means.new_tensor(view.high))
    clamped = clamped * (view.radius / clamped.norm(dim=1, keepdim=True)).clamp_max(1)
    clamped = torch.where(clamped == plane, plane, clamped.detach())
    in_front = distances > view.near
    if view.fisheye:
        in_front &= plane.norm(dim=1) < at.FISHEYE_REACH * view.radius

    focal = means.new_tensor([view.fx, view.fy])
    landed, jacobian = _linearised_lens(clamped.detach(), view)
    beyond = ((plane - clamped.detach())[:, None] @ jacobian)[:, 0]
    centres = (landed + beyond) * focal + means.new_tensor([view.cx, view.cy])
    on_plane = (axes[..., :2] - clamped[:, None] * (axes @ w_by_point[..., None])) / w[..., None]
    on_screen = on_plane @ jacobian * focal

    x, y = on_screen.unbind(2)
    xx, xy, yy = (x * x).sum(1), (x * y).sum(1), (y * y).sum(1)
    # xx·yy − xy², written as a sum of squares (Cauchy–Binet) so that it cannot cancel.
    sharp = torch.linalg.cross(x, y).square().sum(1) + 1e-20
    dilated = sharp + view.dilation * (xx + yy + view.dilation)
    return Ellipses(
        centres=centres,
        covariances=torch.stack([xx + view.dilation, xy, yy + view.dilation], 1),
        determinants=dilated,
        fade=(sharp / dilated).sqrt() if view.antialiased else torch.ones_like(sharp),
        depth_covariances=(axes[..., 2:] * on_screen).sum(1),
        distances=distances,
        in_front=in_front,
    )


def view_basis(rows: Tensor, degree: int, view: View) -> Tensor:
    """(N, terms): the harmonics of the direction from the camera to each splat."""
    offsets = rows[:, at.MEAN : at.MEAN + 3].detach() - rows.new_tensor(view.position)
    return sh_basis(torch.nn.functional.normalize(offsets, eps=1e-30), term_count(degree))


def project(
    rows: Tensor, harmonics: Tensor, degree: int, view: View, space: Workspace
) -> Projected:
    means, unit_axes = in_camera(rows, view)
    scales = rows[:, at.LOG_SCALE : at.LOG_SCALE + 3].exp()
    seen = ellipses(means, unit_axes * scales[..., None], view)
    xx, xy, yy = seen.covariances.unbind(1)
    opacity = rows[:, at.OPACITY_LOGIT].sigmoid() * seen.fade

    basis = view_basis(rows, degree, view)
    higher = harmonics[:, : 3 * basis.shape[1] - 3]
    coefficients = torch.cat([rows[:, at.BASE_COLOUR : at.BASE_COLOUR + 3], higher], 1)
    colours = 0.5 + (coefficients.unflatten(1, (-1, 3)) * basis[..., None]).sum(1)

    with_x, with_y = seen.depth_covariances.unbind(1)
    columns = [
        *seen.centres.unbind(1),
        (yy / seen.determinants).sqrt(),
        yy.rsqrt(),
        xy / yy,
        opacity,
        *colours.clamp_min(0).unbind(1),
        means[:, 2],
        (yy * with_x - xy * with_y) / seen.determinants,
        (xx * with_y - xy * with_x) / seen.determinants,
    ]
    footprints = torch.nn.functional.pad(torch.stack(columns, 1), (0, at.WIDTH - len(columns)))
    return Projected(footprints, _boxes(seen, opacity, view), seen.distances.detach())


@torch.no_grad()
def _boxes(seen: Ellipses, opacity: Tensor, view: View) -> Tensor:
    """The tight bounds of Speedy-Splat (Hanson et al. 2025)."""
    reach_squared = 2 * (opacity / at.LEAST_ALPHA).log()
    half = (reach_squared[:, None] * seen.covariances[:, ::2]).sqrt()
    size = half.new_tensor([view.width, view.height])
    first = (seen.centres - half + 0.5).floor().clamp_min(0)
    end = (seen.centres + half + 0.5).floor().minimum(size)
    visible = seen.in_front & (end > first).all(1) & seen.determinants.isfinite()
    return torch.where(visible, torch.cat([first, end], 1).T, 0).int().contiguous()
