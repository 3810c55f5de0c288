"""Every method, by its kind. Nothing here imports PyTorch, so that `--help` is instant."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from raykiln.methods.nerf.settings import NerfSettings
from raykiln.methods.neus import settings as neus
from raykiln.methods.ngp.settings import MarchedSettings, NgpSettings, NgpShSettings
from raykiln.methods.plenoxels.settings import PlenoxelsSettings
from raykiln.methods.settings import MethodSettings
from raykiln.methods.splat.settings import SplatSettings, guide_budget, needs_guide
from raykiln.settings.budget import Budget

if TYPE_CHECKING:
    from raykiln.data.scene import Scene
    from raykiln.methods.job import MethodModule


@dataclass(frozen=True)
class Guide:
    """Another method, which is trained briefly and handed to `create`. It is never saved."""

    kind: str
    budget: Callable[[Budget, Any], Budget]
    """From the run's budget and settings. Its seconds count in the run's; its steps do not."""
    settings: MethodSettings | None = None
    """By default, the defaults."""
    is_needed: Callable[["Scene"], bool] = lambda scene: True
    """Where it is not, `create` is given None."""


@dataclass(frozen=True)
class Entry:
    package: str
    """It holds `method.py`, which is a `MethodModule`."""
    settings: type[MethodSettings]
    summary: str
    """For `--help`."""
    guide: Guide | None = None

    def module(self) -> "MethodModule":
        return cast("MethodModule", importlib.import_module(f"{self.package}.method"))


METHODS = {
    "ngp": Entry("raykiln.methods.ngp", NgpSettings, "a hash grid with a colour network"),
    "ngp-sh": Entry("raykiln.methods.ngp", NgpShSettings, "a hash grid with spherical harmonics"),
    "nerf-sh": Entry("raykiln.methods.nerf", NerfSettings, "the MLP of the PlenOctrees paper"),
    "splat": Entry(
        "raykiln.methods.splat",
        SplatSettings,
        "Gaussian splats",
        Guide("ngp", guide_budget, is_needed=needs_guide),
    ),
    "neus": Entry(
        "raykiln.methods.neus",
        neus.NeusSettings,
        "a signed distance, for the best meshes",
        Guide("ngp", neus.guide_budget),
    ),
    "plenoxels": Entry(
        "raykiln.methods.plenoxels", PlenoxelsSettings, "a sparse voxel grid with no network"
    ),
}
"""The choices of `--model`."""

OWN_FIELD = "own-field"
"""The kind of a run that was given `field=`, whatever its `model`."""


def entry_of(kind: str) -> Entry:
    if kind == OWN_FIELD:
        return Entry("raykiln.methods.ngp", MarchedSettings, "a field of your own")
    return METHODS[kind]
