"""Real spherical harmonics to degree 4: index l² + l + m, with Condon-Shortley signs."""

from typing import Any

import torch
from torch import Tensor

MAX_DEGREE = 4
CONSTANT_TERM = 0.28209479177387814


def term_count(degree: int) -> int:
    return (degree + 1) ** 2


def harmonics(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """All 25 terms at a unit direction. Plain arithmetic, so that kernels can compile it too."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        CONSTANT_TERM + 0.0 * x,
        -0.4886025119029199 * y,
        0.4886025119029199 * z,
        -0.4886025119029199 * x,
        1.0925484305920792 * x * y,
        -1.0925484305920792 * y * z,
        0.31539156525252005 * (2 * zz - xx - yy),
        -1.0925484305920792 * x * z,
        0.5462742152960396 * (xx - yy),
        -0.5900435899266435 * y * (3 * xx - yy),
        2.890611442640554 * x * y * z,
        -0.4570457994644658 * y * (4 * zz - xx - yy),
        0.3731763325901154 * z * (2 * zz - 3 * xx - 3 * yy),
        -0.4570457994644658 * x * (4 * zz - xx - yy),
        1.445305721320277 * z * (xx - yy),
        -0.5900435899266435 * x * (xx - 3 * yy),
        2.5033429417967046 * x * y * (xx - yy),
        -1.7701307697799304 * y * z * (3 * xx - yy),
        0.9461746957575601 * x * y * (7 * zz - 1),
        -0.6690465435572892 * y * z * (7 * zz - 3),
        0.10578554691520431 * (zz * (35 * zz - 30) + 3),
        -0.6690465435572892 * x * z * (7 * zz - 3),
        0.47308734787878004 * (xx - yy) * (7 * zz - 1),
        -1.7701307697799304 * x * z * (xx - 3 * yy),
        0.6258357354491761 * (xx * (xx - 3 * yy) - yy * (3 * xx - yy)),
    )


def sh_basis(directions: Tensor, terms: int) -> Tensor:
    """(..., terms) at unit directions (..., 3)."""
    return torch.stack(harmonics(*directions.unbind(-1))[:terms], dim=-1)


def sh_colour(coefficients: Tensor, directions: Tensor) -> Tensor:
    """RGB (N, 3) from coefficients (N, 3, terms), seen along `directions` (N, 3)."""
    basis = sh_basis(directions, coefficients.shape[-1])
    return torch.sigmoid((coefficients * basis[:, None]).sum(-1))
