"""What `raykiln run` and `raykiln plenoctree` add to the other tools' own flags."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CompatSettings:
    seconds: float | None = None
    """Train for this long in all, in place of the config's step count."""
    steps: int | None = None
    """Train for this many steps in all, in place of the config's."""
    device: str | None = None
    """cpu, cuda, cuda:1, mps or xpu. By default CUDA if it works, else the CPU."""

    @property
    def budget(self) -> dict[str, float]:
        given = {"seconds": self.seconds, "steps": self.steps}
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class PlenOctreeSettings(CompatSettings):
    fast: bool = False
    """Train a hash grid in place of the MLP, and extract with raykiln's own sampling."""
