"""Octree tracing (Yu et al. 2021, "PlenOctrees").

A program is one warp, so a ray waits only for its 31 neighbours.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops import trace
from raykiln.ops.cuda.colour import logit_gradient, sh_basis, to_colour
from raykiln.ops.cuda.launch import any_of, block_count, block_size, launch, own_items
from raykiln.ops.cuda.trace_walk import Tree, begin, cross_leaf
from raykiln.ops.cuda.vectors import along, dot, load_vector, scaled
from raykiln.ops.reference import trace as reference
from raykiln.ops.trace import TraceTree

_RAYS = block_size(32)
_GROUP_TERMS = tl.constexpr(trace.GROUP_TERMS)


@triton.jit
def _columns(
    bases: tl.tensor, ray: tl.tensor, real: tl.tensor, TERMS: tl.constexpr, PADDED: tl.constexpr
) -> tl.tuple:
    """For each number of a leaf's packed colour: its place, its basis function and its channel."""
    column = tl.arange(0, PADDED)[None, :]
    term = column // 16 * _GROUP_TERMS + column % 16 // 3
    used = (column % 16 < 15) & (term < TERMS)
    basis = tl.load(bases + ray[:, None] * TERMS + term, real[:, None] & used, other=0.0)
    return column, basis, tl.where(used, column % 16 % 3, 3)


@triton.jit(do_not_specialize=["origins", "directions", "count"])
def _forward_kernel(
    origins: tl.tensor,
    directions: tl.tensor,
    count: tl.tensor,
    tree: Tree,
    colours: tl.tensor,
    bases: tl.tensor,
    out: tl.tensor,
    TERMS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    RAYS: tl.constexpr,
) -> None:
    """`out` (N, 6) gets the five sums, then what they were divided by, or 0 if the ray is open."""
    ray = own_items(RAYS)
    real = ray < count
    path = begin(tree, origins, directions, ray, real)
    column, basis, channel = _columns(bases, ray, real, TERMS, PADDED)
    zero = tl.full((RAYS,), 0.0, tl.float32)
    colour_sum = zero, zero, zero
    opacity = zero
    distance = zero
    t = zero
    transmittance = zero + 1
    live = path.end > 0
    while any_of(live):
        crossing = cross_leaf(tree, path, t, live)
        if any_of(crossing.filled):
            wanted = crossing.filled[:, None] & (column < WIDTH)
            packed = tl.load(colours + crossing.leaf[:, None] * WIDTH + column, wanted, other=0.0)
            colour = to_colour(tl.where(wanted, packed.to(tl.float32) * basis, 0.0), channel)
            weight = transmittance * (1 - crossing.transmittance)
            colour_sum = along(colour_sum, colour, weight)
            opacity += weight
            distance += weight * crossing.distance
            transmittance *= crossing.transmittance
        t += crossing.length
        live = live & (t < path.end) & (transmittance > tree.stop)
    closed = transmittance <= tree.stop
    sums = colour_sum + (opacity, distance)
    for index in tl.static_range(5):
        value = tl.div_rn(sums[index], tl.where(closed, opacity, 1.0))
        tl.store(out + ray * 6 + index, value, real)
    tl.store(out + ray * 6 + 5, tl.where(closed, opacity, 0.0), real)


@triton.jit(do_not_specialize=["origins", "directions", "count"])
def _backward_kernel(
    origins: tl.tensor,
    directions: tl.tensor,
    count: tl.tensor,
    tree: Tree,
    colours: tl.tensor,
    bases: tl.tensor,
    sum_gradients: tl.tensor,
    density_gradient: tl.tensor,
    colour_gradient: tl.tensor,
    TERMS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    RAYS: tl.constexpr,
) -> None:
    """`sum_gradients` (N, 6) has those of the five undivided sums, then their dot with the sums."""
    ray = own_items(RAYS)
    real = ray < count
    path = begin(tree, origins, directions, ray, real)
    column, basis, channel = _columns(bases, ray, real, TERMS, PADDED)
    by_colour = load_vector(sum_gradients + ray * 6, real)
    by_opacity, by_distance, behind = load_vector(sum_gradients + ray * 6 + 3, real)
    t = tl.full((RAYS,), 0.0, tl.float32)
    transmittance = t + 1
    live = path.end > 0
    while any_of(live):
        crossing = cross_leaf(tree, path, t, live)
        if any_of(crossing.filled):
            offsets = crossing.leaf[:, None] * WIDTH + column
            wanted = crossing.filled[:, None] & (column < WIDTH)
            packed = tl.load(colours + offsets, wanted, other=0.0)
            colour = to_colour(packed.to(tl.float32) * basis, channel)
            weight = transmittance * (1 - crossing.transmittance)
            by_weight = dot(by_colour, colour) + by_opacity + by_distance * crossing.distance
            behind -= weight * by_weight
            transmittance *= crossing.transmittance
            by_density = (transmittance * by_weight - behind) * crossing.length * path.stretch
            target = density_gradient + crossing.leaf
            tl.atomic_add(target, by_density, crossing.filled, sem="relaxed")
            by_packed = logit_gradient(colour, scaled(by_colour, weight), channel) * basis
            tl.atomic_add(colour_gradient + offsets, by_packed, wanted, sem="relaxed")
        t += crossing.length
        live = live & (t < path.end) & (transmittance > tree.stop)


@triton.jit(do_not_specialize=["origins", "directions", "count"])
def _weigh_kernel(
    origins: tl.tensor,
    directions: tl.tensor,
    count: tl.tensor,
    tree: Tree,
    peaks: tl.tensor,
    RAYS: tl.constexpr,
) -> None:
    ray = own_items(RAYS)
    path = begin(tree, origins, directions, ray, ray < count)
    t = tl.full((RAYS,), 0.0, tl.float32)
    transmittance = t + 1
    live = path.end > 0
    while any_of(live):
        crossing = cross_leaf(tree, path, t, live)
        weight = transmittance * (1 - crossing.transmittance)
        tl.atomic_max(peaks + crossing.leaf, weight, crossing.filled, sem="relaxed")
        transmittance *= crossing.transmittance
        t += crossing.length
        live = live & (t < path.end) & (transmittance > tree.stop)


def index(cells: Tensor, step: float) -> Tensor:
    """A GPU needs none, since the top of the tree stays in its cache."""
    return cells.new_zeros(0)


def _walk(kernel: Any, tree: TraceTree, origins: Tensor, directions: Tensor, **rest: Any) -> None:
    density = tree.density.detach()
    launch(
        kernel,
        block_count(len(origins), _RAYS),
        warps=1,
        origins=origins,
        directions=directions,
        count=len(origins),
        tree=Tree(tree.cells, density, tree.cube_transform, float(tree.step), float(tree.stop)),
        RAYS=_RAYS,
        **rest,
    )


def _shading(tree: TraceTree, views: Tensor) -> dict[str, Any]:
    """The arguments from which both kernels find a leaf's colour."""
    if tree.lobes.shape[1]:
        bases = reference.basis(tree.lobes, views).contiguous()
    else:
        bases = sh_basis(views, len(tree.lobes))
    width = 16 * tree.colour.shape[1]
    return {
        "colours": tree.colour.detach(),
        "bases": bases,
        "TERMS": len(tree.lobes),
        "WIDTH": width,
        "PADDED": triton.next_power_of_2(width),
    }


def _sums(tree: TraceTree, origins: Tensor, directions: Tensor, shading: dict[str, Any]) -> Tensor:
    out = origins.new_empty(len(origins), 6)
    _walk(_forward_kernel, tree, origins, directions, out=out, **shading)
    return out


def forward(tree: TraceTree, origins: Tensor, directions: Tensor, views: Tensor) -> Tensor:
    return _sums(tree, origins, directions, _shading(tree, views))[:, :5].contiguous()


def backward(
    tree: TraceTree,
    origins: Tensor,
    directions: Tensor,
    views: Tensor,
    output_gradient: Tensor,
    density_gradient: Tensor,
    colour_gradient: Tensor,
) -> None:
    shading = _shading(tree, views)
    sums, divisor = _sums(tree, origins, directions, shading).split(5, dim=1)
    closed = divisor > 0
    total = (output_gradient * sums).sum(1, keepdim=True)
    # A closed ray is divided by its opacity. Scaling all its weights then changes nothing, and so
    # its total is zero.
    sum_gradients = torch.cat([output_gradient, total], dim=1)
    sum_gradients[:, 3::2] -= total * closed
    sum_gradients /= torch.where(closed, divisor, 1)
    _walk(
        _backward_kernel,
        tree,
        origins,
        directions,
        sum_gradients=sum_gradients,
        density_gradient=density_gradient,
        colour_gradient=colour_gradient,
        **shading,
    )


def weigh(tree: TraceTree, origins: Tensor, directions: Tensor, peaks: Tensor) -> None:
    _walk(_weigh_kernel, tree, origins, directions, peaks=peaks)
