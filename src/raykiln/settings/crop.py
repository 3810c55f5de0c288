"""Which part of a model is kept."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

from raykiln.errors import RaykilnError
from raykiln.settings.values import require_box

_AXES_TOLERANCE = 0.01


@dataclass(frozen=True, kw_only=True)
class BoxSettings:
    box: tuple[float, float, float, float, float, float] | None = None
    """Crop to XMIN YMIN ZMIN XMAX YMAX ZMAX, in the data set's world."""
    box_axes: tuple[float, float, float, float, float, float, float, float, float] | None = None
    """Three unit vectors along which --box is measured, in place of the world's own axes.
    The viewer's crop panel gives both flags."""

    def __post_init__(self) -> None:
        require_box(self.box)
        if self.box_axes is None:
            return
        if self.box is None:
            raise RaykilnError("--box-axes turns a --box. Give that too.")
        if len(self.box_axes) != 9 or not _is_orthonormal(self.box_axes):
            raise RaykilnError(
                "--box-axes takes three unit vectors at right angles to each other, "
                f"not {' '.join(map(str, self.box_axes))}."
            )


@dataclass(frozen=True, kw_only=True)
class CropSettings(BoxSettings):
    subject: bool = False
    """Keep the subject alone, without its surroundings or the ground under it."""


def _is_orthonormal(numbers: tuple[float, ...]) -> bool:
    for first, second in combinations_with_replacement((0, 3, 6), 2):
        dot = sum(numbers[first + k] * numbers[second + k] for k in range(3))
        if not math.isclose(dot, first == second, abs_tol=_AXES_TOLERANCE):
            return False
    return True
