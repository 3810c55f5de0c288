"""The numbers that define a marched model. A run stores them, so defaults may change freely."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class FieldShape:
    levels: int
    log2_entries: int
    coarsest: int
    finest: int
    hidden: int
    trunk_layers: int
    head_layers: int
    """Hidden layers of each network."""
    sh_degree: int | None
    """None for a colour network."""
    appearance: bool
    density_scale: float
    """Density in local space before any training."""
    widest_footprint: float = 0.0
    """The widest pixel that anti-aliasing is trained on, in the unit cube. 0 turns it off."""
    sg_lobes: int | None = None
    """Spherical Gaussians, in place of a colour network or harmonics."""


@dataclass(frozen=True)
class Marching:
    """Lengths are in local space."""

    resolution: int
    step: float
    """At the end of training."""
    first_step: float
    render_share: float
    """Pictures take steps of this share of `step`. Training's errors average out; theirs do not."""
    near: float
    """Where the rays of an unbounded scene start, at the end of training."""
    first_near: float
    refined_at: float
    """The fraction of the budget by which the first step and near have become the last."""
    growth_start: float
    """In an unbounded scene, steps past this distance are even in disparity."""
    threshold: float
    """A cell is occupied when a step through it has this optical depth."""
    decay: float
    """Of a cell's density, each time that it is looked at again."""
    cull: float
    """Samples under this share of the threshold are dropped."""
    refresh: float
    """Cells looked at, for each sample that is trained on."""


@dataclass(frozen=True)
class Learning:
    rate: float
    """Of a hash table."""
    network_rate: float
    """Of a hash grid's networks."""
    batch: int
    """Samples in a step."""
    backward_share: float
    stop: float
    """The transmittance at which a ray is closed."""
    huber: float
    distortion: float
    near_fade: float
    steps_per_round: int = 16


@dataclass(frozen=True)
class Recipe:
    field: FieldShape
    marching: Marching
    learning: Learning

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        field = value["field"]
        marching = value["marching"]
        learning = value["learning"]
        return cls(FieldShape(**field), Marching(**marching), Learning(**learning))
