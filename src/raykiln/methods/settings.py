"""Flags that several methods take. Each method's settings inherit the ones that apply to it."""

from dataclasses import dataclass
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.values import require_choices, require_range


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """These define a run, so they cannot change when it is resumed."""

    def __post_init__(self) -> None:
        """Each subclass calls its parents' checks, and then makes its own."""


@dataclass(frozen=True, kw_only=True)
class RateSettings(MethodSettings):
    learning_rate: float | None = None
    """At its peak. The default suits the model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "learning_rate", 1e-12, 1e6)


@dataclass(frozen=True, kw_only=True)
class HarmonicsSettings(MethodSettings):
    sh_degree: int | None = None
    """The degree of the colour's spherical harmonics, 0 to 4. The default suits the model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "sh_degree", 0, 4)


@dataclass(frozen=True, kw_only=True)
class BasisSettings(HarmonicsSettings):
    sg_lobes: int | None = None
    """Use this many spherical Gaussians, 1 to 25, in place of spherical harmonics."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "sg_lobes", 1, 25)
        if self.sg_lobes and self.sh_degree is not None:
            raise RaykilnError("--sg-lobes and --sh-degree each choose the basis. Give only one.")


@dataclass(frozen=True, kw_only=True)
class RefineSettings(MethodSettings):
    refine: Literal["none", "cameras", "exposure", "all"] = "none"
    """Also learn each photo's pose and the focal length, or its exposure and white balance."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choices(self)

    @property
    def moves_cameras(self) -> bool:
        return self.refine in ("cameras", "all")
