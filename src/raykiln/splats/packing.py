"""Between `Splats` and the two tables that the kernels read."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from raykiln.geometry.harmonics import term_count
from raykiln.ops import splat_records as at
from raykiln.splats.gaussians import Splats


def pack(splats: Splats) -> tuple[Tensor, Tensor]:
    """The `rows` and `harmonics` of `ops.splat_records.Trainable`."""
    columns = [
        splats.means,
        splats.log_scales,
        splats.rotations,
        splats.opacity_logits[:, None],
        splats.sh[:, 0],
    ]
    rows = pad(torch.cat(columns, 1), (0, at.WIDTH - at.LEAST_LOG_SCALE))
    higher = splats.sh[:, 1:].flatten(1)
    harmonics = pad(higher, (0, at.harmonics_width(splats.sh_degree) - higher.shape[1]))
    return rows, harmonics.contiguous()


def unpack(rows: Tensor, harmonics: Tensor, degree: int, antialiased: bool) -> Splats:
    """A copy, with the harmonics up to `degree`."""
    terms = term_count(degree)
    base = rows[:, at.BASE_COLOUR : at.BASE_COLOUR + 3]
    return Splats(
        means=rows[:, at.MEAN : at.MEAN + 3].clone(),
        log_scales=rows[:, at.LOG_SCALE : at.LOG_SCALE + 3].clone(),
        rotations=rows[:, at.ROTATION : at.ROTATION + 4].clone(),
        opacity_logits=rows[:, at.OPACITY_LOGIT].clone(),
        sh=torch.cat([base, harmonics[:, : 3 * terms - 3]], 1).view(len(rows), terms, 3),
        antialiased=antialiased,
    )
