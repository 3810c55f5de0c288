"""Walking rays through an octree, with one ray in each lane and one leaf at a time."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops.cuda.launch import any_of
from raykiln.ops.cuda.space import clamp_unit, cross_box, reciprocal
from raykiln.ops.cuda.vectors import along, dot, load_vector, scaled

_CUBE_DIAGONAL = tl.constexpr(3**0.5)


class Tree(NamedTuple):
    """What kernels need of a `TraceTree`."""

    cells: Tensor
    density: Tensor
    cube_transform: Tensor
    step: float
    stop: float


class Path(NamedTuple):
    """Rays in the unit cube. Distances run from `start`, where they enter it."""

    start: tl.tuple
    heading: tl.tuple
    enter: tl.tensor
    end: tl.tensor
    stretch: tl.tensor
    """World units in one of the cube's."""


class Crossing(NamedTuple):
    """A ray's passage through one leaf."""

    leaf: tl.tensor
    length: tl.tensor
    transmittance: tl.tensor
    """Of this leaf alone."""
    filled: tl.tensor
    distance: tl.tensor
    """From the ray's origin to the middle of the passage, in world units."""


@triton.jit
def begin(
    tree: Tree, origins: tl.tensor, directions: tl.tensor, ray: tl.tensor, real: tl.tensor
) -> Path:
    origin = load_vector(origins + 3 * ray, real)
    direction = load_vector(directions + 3 * ray, real)
    start: tl.tuple = ()
    in_cube: tl.tuple = ()
    for axis in tl.static_range(3):
        scale = tl.load(tree.cube_transform + axis)
        start += (origin[axis] * scale + tl.load(tree.cube_transform + 3 + axis),)
        in_cube += (direction[axis] * scale,)
    stretch = 1 / tl.sqrt_rn(dot(in_cube, in_cube))
    heading = scaled(in_cube, stretch)
    enter, leave = cross_box(start, heading, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
    end = tl.where(real & (leave > enter), tl.minimum(leave - enter, _CUBE_DIAGONAL), 0.0)
    return Path(along(start, heading, enter), heading, enter, end, stretch)


@triton.jit
def _find(cells: tl.tensor, point: tl.tuple, live: tl.tensor) -> tl.tuple:
    """The cell (0 or ~leaf) at each point, and how many of its size lie along the cube."""
    cell = tl.full(live.shape, 0, tl.int32)
    across = tl.full(live.shape, 1.0, tl.float32)
    inner = live
    while any_of(inner):
        across = tl.where(inner, 2 * across, across)
        slot = cell.to(tl.int64)
        for axis in tl.static_range(3):
            slot = 2 * slot + ((point[axis] * across).to(tl.int32) & 1)
        cell = tl.where(inner, tl.load(cells + slot, inner, other=0), cell)
        inner = cell > 0
    return cell, across


@triton.jit
def cross_leaf(tree: Tree, path: Path, t: tl.tensor, live: tl.tensor) -> Crossing:
    """Through the leaf at distance `t` along the path."""
    loose = along(path.start, path.heading, t)
    point: tl.tuple = ()
    for axis in tl.static_range(3):
        point += (tl.minimum(clamp_unit(loose[axis]), 1 - 1e-6),)
    cell, across = _find(tree.cells, point, live)
    length = tl.full(t.shape, float("inf"), tl.float32)
    for axis in tl.static_range(3):
        inverse = reciprocal(path.heading[axis])
        in_cells = point[axis] * across
        face = tl.floor(in_cells) + (inverse > 0).to(tl.float32)
        length = tl.minimum(length, (face - in_cells) * inverse)
    length = tl.where(length > 0, length / across, 0.0) + tree.step
    leaf = (-1 - cell).to(tl.int64)
    density = tl.load(tree.density + leaf, cell < 0, other=0.0)
    filled = density > 0
    transmittance = tl.where(filled, tl.exp(-density * length * path.stretch), 1.0)
    distance = tl.where(filled, (path.enter + t + length / 2) * path.stretch, 0.0)
    return Crossing(leaf, length, transmittance, filled, distance)
