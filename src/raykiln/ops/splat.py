"""Drawing and training 3D Gaussians (Kerbl et al. 2023, "3D Gaussian Splatting").

A picture is `project`, `bin_splats` and `rasterise`. A training step is `project`, `bin_splats`,
`fit` and `update`: `fit` differentiates the loss as far as the footprints, and `update` takes
that back through the projection and into Adam. `splat_records` describes what they exchange.

The gradients are exact but for three terms that are tiny or unwanted. A splat's position gets
none through the direction of its harmonics, or through the change of a lens's Jacobian from place
to place; and an alpha that is capped at MOST_ALPHA passes its gradient on, as it does in the paper.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from raykiln.ops.dispatch import check, twin
from raykiln.ops.splat_records import (
    WIDTH,
    Bins,
    Fit,
    Projected,
    Rates,
    ScreenGradients,
    Step,
    Target,
    Trainable,
    View,
    Workspace,
    harmonics_width,
)
from raykiln.runtime.devices import Backend

MAX_DEGREE = 3


def _check_splats(rows: Tensor, harmonics: Tensor, degree: int) -> None:
    check("rows", rows, (None, WIDTH))
    check("harmonics", harmonics, (len(rows), None))
    if not 0 <= degree <= MAX_DEGREE or harmonics.shape[1] < harmonics_width(degree):
        raise ValueError(f"{harmonics.shape[1]} columns do not hold harmonics of degree {degree}")


def _check_trainable(splats: Trainable, degree: int) -> None:
    _check_splats(splats.rows, splats.harmonics, degree)
    check("moments", splats.moments, (2, len(splats.rows), WIDTH))
    check("statistics", splats.statistics, (len(splats.rows), 4))


def project(
    rows: Tensor, harmonics: Tensor, degree: int, view: View, space: Workspace, backend: Backend
) -> Projected:
    """Each splat's footprint, coloured by its harmonics up to `degree`."""
    _check_splats(rows, harmonics, degree)
    return twin(backend, "splat").project(rows, harmonics, degree, view, space)


def bin_splats(projected: Projected, view: View, space: Workspace, backend: Backend) -> Bins:
    """`projected` must be what `project` gave for this view, here and below."""
    return twin(backend, "splat").bin_splats(projected, view, space)


def rasterise(
    projected: Projected, bins: Bins, view: View, stop: float, space: Workspace, backend: Backend
) -> Tensor:
    """A new tensor (H, W, 5): premultiplied colour, opacity and z-depth.

    A pixel takes no more splats once its transmittance is `stop` or less. Its depth is that of the
    splat which takes its transmittance to a half, or of its last splat; or 0 if it has none.
    """
    return twin(backend, "splat").rasterise(projected, bins, view, stop, space)


def fit(
    projected: Projected,
    bins: Bins,
    view: View,
    stop: float,
    target: Target,
    space: Workspace,
    backend: Backend,
) -> Fit:
    """Rasterise, compare with the photo, and differentiate."""
    check("pixels", target.pixels, (view.height, view.width), torch.int32)
    return twin(backend, "splat").fit(projected, bins, view, stop, target, space)


def update(
    splats: Trainable,
    degree: int,
    view: View,
    gradients: ScreenGradients,
    rates: Rates,
    backend: Backend,
) -> Tensor:
    """One step of Adam, in place, for the splats that had any weight in the view.

    Gives the loss's gradient (7,) for the camera: by a move of the scene along the camera's axes,
    by a turn of the scene about them, and by the logarithm of the focal length.
    """
    _check_trainable(splats, degree)
    check("parts", gradients.parts, (None, WIDTH))
    check("offsets", gradients.offsets, (len(splats.rows) + 1,), torch.int32)
    return twin(backend, "splat").update(splats, degree, view, gradients, rates)


def take_cpu_steps(
    splats: Trainable, degree: int, steps: Sequence[Step], stop: float, space: Workspace
) -> tuple[Tensor, Tensor]:
    """The four ops of each step, in one CPU kernel that gives the same bits as they do.

    Gives each step's `Fit.totals` (steps, 5), and its camera's gradient (steps, 7).
    """
    from raykiln.ops.cpu.splat.steps import take_steps

    _check_trainable(splats, degree)
    for view, target, lattice, _ in steps:
        check("pixels", target.pixels, (view.height, view.width), torch.int32)
        if lattice.stride < 1 or not (
            0 <= lattice.column < view.width and 0 <= lattice.row < view.height
        ):
            raise ValueError(f"{lattice} is not in a picture of {view.width}×{view.height}")
    return take_steps(splats, degree, steps, stop, space)


def summed(gradients: ScreenGradients) -> Tensor:
    """(N, 16): each splat's screen gradient."""
    parts, offsets = gradients
    if not parts.is_cpu:  # a GPU is not asked how many there are; the spare ones get a spare row
        slots = torch.arange(len(parts), dtype=torch.int32, device=parts.device)
        owners = torch.searchsorted(offsets[1:], slots, right=True)
        return parts.new_zeros(len(offsets), WIDTH).index_add_(0, owners, parts)[:-1]
    owners = torch.repeat_interleave(offsets.diff())
    return parts.new_zeros(len(offsets) - 1, WIDTH).index_add_(0, owners, parts[: len(owners)])
