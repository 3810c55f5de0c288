"""Octree tracing. A program is one warp, so a ray waits only for its 31 neighbours."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops import trace
from raykiln.ops.cuda.colour import logit_slopes, sh_basis, to_colour
from raykiln.ops.cuda.launch import any_of, launch, own_items, tile
from raykiln.ops.cuda.space import load_vector
from raykiln.ops.cuda.trace_walk import Tree, begin, cross_leaf
from raykiln.ops.reference import trace as reference
from raykiln.ops.trace import TraceTree

_RAYS = 32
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
def _forward(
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
    """`out` (N, 6) gets the five sums, then what they were divided by; 0 if the ray is open."""
    ray = own_items(RAYS)
    real = ray < count
    path = begin(tree, origins, directions, ray, real)
    column, basis, channel = _columns(bases, ray, real, TERMS, PADDED)
    zero = tl.full((RAYS,), 0.0, tl.float32)
    red, green, blue, opacity, distance, at, light = zero, zero, zero, zero, zero, zero, zero + 1
    live = path.end > 0
    while any_of(live):
        leaf, length, passed, hit = cross_leaf(tree, path, at, live)
        if any_of(hit):
            wanted = hit[:, None] & (column < WIDTH)
            packed = tl.load(colours + leaf[:, None] * WIDTH + column, wanted, other=0.0)
            colour = to_colour(tl.where(wanted, packed.to(tl.float32) * basis, 0.0), channel)
            weight = light * (1 - passed)
            red += weight * colour[0]
            green += weight * colour[1]
            blue += weight * colour[2]
            opacity += weight
            distance += tl.where(hit, weight * (path.enter + at + length / 2) * path.stretch, 0.0)
            light *= passed
        at += length
        live = live & (at < path.end) & (light > tree.stop)
    closed = light <= tree.stop
    sums = red, green, blue, opacity, distance
    for index in tl.static_range(5):
        value = tl.div_rn(sums[index], tl.where(closed, opacity, 1.0))
        tl.store(out + ray * 6 + index, value, real)
    tl.store(out + ray * 6 + 5, tl.where(closed, opacity, 0.0), real)


@triton.jit(do_not_specialize=["origins", "directions", "count"])
def _backward(
    origins: tl.tensor,
    directions: tl.tensor,
    count: tl.tensor,
    tree: Tree,
    colours: tl.tensor,
    bases: tl.tensor,
    pulls: tl.tensor,
    density_grad: tl.tensor,
    colour_grad: tl.tensor,
    TERMS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    RAYS: tl.constexpr,
) -> None:
    """`pulls` (N, 6) has the slopes of the five undivided sums, then the slopes times the sums."""
    ray = own_items(RAYS)
    real = ray < count
    path = begin(tree, origins, directions, ray, real)
    column, basis, channel = _columns(bases, ray, real, TERMS, PADDED)
    pull = load_vector(pulls + ray * 6, real)
    by_opacity, by_distance, behind = load_vector(pulls + ray * 6 + 3, real)
    at, light = tl.full((RAYS,), 0.0, tl.float32), tl.full((RAYS,), 1.0, tl.float32)
    live = path.end > 0
    while any_of(live):
        leaf, length, passed, hit = cross_leaf(tree, path, at, live)
        if any_of(hit):
            offsets, wanted = leaf[:, None] * WIDTH + column, hit[:, None] & (column < WIDTH)
            packed = tl.load(colours + offsets, wanted, other=0.0)
            colour = to_colour(packed.to(tl.float32) * basis, channel)
            weight = light * (1 - passed)
            slope = by_opacity + by_distance * (path.enter + at + length / 2) * path.stretch
            slope += pull[0] * colour[0] + pull[1] * colour[1] + pull[2] * colour[2]
            behind -= weight * slope
            light *= passed
            by_density = (light * slope - behind) * length * path.stretch
            tl.atomic_add(density_grad + leaf, by_density, hit, sem="relaxed")
            by_colour = logit_slopes(colour, pull, weight, channel) * basis
            tl.atomic_add(colour_grad + offsets, by_colour, wanted, sem="relaxed")
        at += length
        live = live & (at < path.end) & (light > tree.stop)


@triton.jit(do_not_specialize=["origins", "directions", "count"])
def _weigh(
    origins: tl.tensor,
    directions: tl.tensor,
    count: tl.tensor,
    tree: Tree,
    peaks: tl.tensor,
    RAYS: tl.constexpr,
) -> None:
    ray = own_items(RAYS)
    path = begin(tree, origins, directions, ray, ray < count)
    at, light = tl.full((RAYS,), 0.0, tl.float32), tl.full((RAYS,), 1.0, tl.float32)
    live = path.end > 0
    while any_of(live):
        leaf, length, passed, hit = cross_leaf(tree, path, at, live)
        tl.atomic_max(peaks + leaf, light * (1 - passed), hit, sem="relaxed")
        light *= passed
        at += length
        live = live & (at < path.end) & (light > tree.stop)


def index(cells: Tensor, step: float) -> Tensor:
    """None is needed: the top of the tree stays in the cache."""
    return cells.new_zeros(0)


def _launch(
    kernel: object, tree: TraceTree, origins: Tensor, directions: Tensor, *arguments: object
) -> None:
    count, floats = len(origins), (float(tree.step), float(tree.stop))
    own = Tree(tree.cells, tree.density.detach(), tree.placement, *floats)
    launch(kernel, count, tile(_RAYS), origins, directions, count, own, *arguments, warps=1)


def _shading(tree: TraceTree, directions: Tensor) -> tuple[Tensor, Tensor]:
    if tree.lobes.shape[1]:
        return tree.colour.detach(), reference.basis(tree.lobes, directions).contiguous()
    return tree.colour.detach(), sh_basis(directions, len(tree.lobes))


def _sizes(tree: TraceTree) -> tuple[int, int, int]:
    width = 16 * tree.colour.shape[1]
    return len(tree.lobes), width, triton.next_power_of_2(width)


def _sums(tree: TraceTree, origins: Tensor, directions: Tensor, *shading: Tensor) -> Tensor:
    out = origins.new_empty(len(origins), 6)
    _launch(_forward, tree, origins, directions, *shading, out, *_sizes(tree))
    return out


def forward(tree: TraceTree, origins: Tensor, directions: Tensor) -> Tensor:
    return _sums(tree, origins, directions, *_shading(tree, directions))[:, :5].contiguous()


def backward(
    tree: TraceTree,
    origins: Tensor,
    directions: Tensor,
    cotangent: Tensor,
    density_grad: Tensor,
    colour_grad: Tensor,
) -> None:
    shading = _shading(tree, directions)
    sums, divisor = _sums(tree, origins, directions, *shading).split(5, dim=1)
    closed, total = divisor > 0, (cotangent * sums).sum(1, keepdim=True)
    # A closed ray is divided by its opacity. That scaling every weight then changes nothing is
    # why its total is zero.
    pulls = torch.cat([cotangent, total], dim=1)
    pulls[:, 3::2] -= total * closed
    pulls /= torch.where(closed, divisor, 1)
    grads = density_grad, colour_grad
    _launch(_backward, tree, origins, directions, *shading, pulls, *grads, *_sizes(tree))


def weigh(tree: TraceTree, origins: Tensor, directions: Tensor, peaks: Tensor) -> None:
    _launch(_weigh, tree, origins, directions, peaks)
