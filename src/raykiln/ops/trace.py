"""Tracing rays through an octree, by svox's rule (docs/octrees.md).

Yu et al., "PlenOctrees for Real-time Rendering of Neural Radiance Fields" (2021).

A twin has four functions, over `TraceTree` and float32 rays (N, 3):

    index(cells, step) -> Tensor                    whatever speeds up its own search
    forward(tree, origins, directions, views) -> (N, 5)    colour, opacity, weighted distance
    backward(tree, origins, directions, views, gradient, density_gradient, colour_gradient)    adds
    weigh(tree, origins, directions, peaks)         raises peaks (L,) to each leaf's greatest weight

It may add `render`, as the CPU twin does, to make a camera's rays itself.

`views` are the directions on which the colours depend. They differ from `directions` only for a
tree in NDC. The functions here take world rays and warp them, so twins know nothing of NDC.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from raykiln.geometry.camera import Rays
from raykiln.geometry.ndc import Ndc
from raykiln.ops.dispatch import check, twin
from raykiln.runtime.devices import Backend

STEP = 1e-4
STOP = 0.01
MAX_LEVELS = 16
MAX_TERMS = 64
GROUP_TERMS = 5
"""Colours are kept in groups of 16 numbers, one vector: five terms of RGB, and one spare."""


class TraceTree(NamedTuple):
    """Make one with `prepare`."""

    cells: Tensor
    """int32 (n, 8), by 4x + 2y + z: a later node's number, 0 if empty, or ~leaf."""
    index: Tensor  # type: ignore[assignment]
    density: Tensor
    """float32 (L,), per world unit."""
    colour: Tensor
    """float16 or float32 (L, groups, 16), from `pack_colour`."""
    cube_transform: Tensor
    """float32 (2, 3): a world point p lies at scale × p + offset in the unit cube."""
    lobes: Tensor
    """float32 (terms, 0) for spherical harmonics, (terms, 4) for SG, (terms, 11) for ASG."""
    levels: int
    step: float
    """How far past each leaf's exit a ray moves, in the unit cube."""
    stop: float
    """The transmittance at which a ray ends, and counts as opaque."""
    ndc: Ndc | None = None
    """If there is one, NDC takes the world's place for `density` and `cube_transform`."""


def group_count(terms: int) -> int:
    return -(-terms // GROUP_TERMS)


def pack_colour(coefficients: Tensor) -> Tensor:
    """(L, 3, terms) to (L, groups, 16)."""
    count, _, terms = coefficients.shape
    groups = group_count(terms)
    by_term = pad(coefficients.transpose(1, 2), (0, 0, 0, groups * GROUP_TERMS - terms))
    return pad(by_term.reshape(count, groups, 3 * GROUP_TERMS), (0, 1))


def unpack_colour(colour: Tensor, terms: int) -> Tensor:
    by_term = colour[..., :-1].reshape(len(colour), colour.shape[1] * GROUP_TERMS, 3)
    return by_term[:, :terms].transpose(1, 2)


def prepare(
    cells: Tensor,
    density: Tensor,
    colour: Tensor,
    cube_transform: Tensor,
    lobes: Tensor,
    backend: Backend,
    step: float = STEP,
    stop: float = STOP,
    ndc: Ndc | None = None,
) -> TraceTree:
    """Check the links once, so that no kernel needs to, and build the twin's index."""
    check("cells", cells, (None, 8), torch.int32)
    check("cube_transform", cube_transform, (2, 3))
    check("lobes", lobes, (None, None))
    if lobes.shape[1] not in (0, 4, 11) or len(lobes) > (MAX_TERMS if lobes.shape[1] else 25):
        raise ValueError(f"lobes cannot have shape {tuple(lobes.shape)}")
    if not (1e-6 <= step <= 1 and 0 <= stop < 1):
        raise ValueError(f"step {step} or stop {stop} is out of range")
    if not len(cells) or cells.max() >= len(cells) or cells.min() < -len(density):
        raise ValueError("cells point out of range")
    levels = 0
    nodes = cells.new_zeros(1)
    while len(nodes):
        if levels == MAX_LEVELS or len(nodes) > len(cells):
            raise ValueError(f"cells are not a tree of at most {MAX_LEVELS} levels")
        rows = cells.index_select(0, nodes)
        levels = levels + 1
        nodes = rows[rows > 0]
    index = twin(backend, "trace").index(cells, step)
    return TraceTree(cells, index, density, colour, cube_transform, lobes, levels, step, stop, ndc)


def check_rays(rays: Rays) -> None:
    check("origins", rays.origins, (None, 3))
    check("directions", rays.directions, (len(rays.origins), 3))


def check_values(tree: TraceTree) -> None:
    check("density", tree.density, (None,))
    dtype = torch.float16 if tree.colour.dtype == torch.float16 else torch.float32
    check("colour", tree.colour, (len(tree.density), group_count(len(tree.lobes)), 16), dtype)


def marched_rays(tree: TraceTree, rays: Rays) -> tuple[Tensor, Tensor, Tensor]:
    """The origins, directions and views that a twin takes for some world rays."""
    if tree.ndc is None:
        return rays.origins, rays.directions, rays.directions
    warped = tree.ndc.warp(rays)
    return *warped.rays, warped.views


class _Trace(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        density: Tensor,
        colour: Tensor,
        tree: TraceTree,
        rays: Rays,
        views: Tensor,
        backend: Backend,
    ) -> Tensor:
        context.arguments = tree, rays, views, backend
        return twin(backend, "trace").forward(tree, *rays, views)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tree, rays, views, backend = context.arguments
        gradients = (
            torch.zeros_like(tree.density),
            torch.zeros_like(tree.colour, dtype=torch.float32),
        )
        twin(backend, "trace").backward(
            tree, rays.origins, rays.directions, views, gradient.contiguous(), *gradients
        )
        return *gradients, None, None, None, None


def trace(tree: TraceTree, rays: Rays, backend: Backend) -> Tensor:
    """(N, 5): premultiplied colour, opacity and weighted distance. Differentiable in the leaves."""
    check_rays(rays)
    check_values(tree)
    if tree.ndc is None:
        return _Trace.apply(tree.density, tree.colour, tree, rays, rays.directions, backend)
    warped = tree.ndc.warp(rays)
    sums = _Trace.apply(tree.density, tree.colour, tree, warped.rays, warped.views, backend)
    # The mean is taken in NDC, where a little weight at infinity does not swamp it.
    opacity = sums[:, 3]
    distance = opacity * warped.world_distance(sums[:, 4] / opacity.clamp_min(1e-10))
    return torch.column_stack([sums[:, :4], torch.where(opacity > 0, distance, 0)])


def trace_view(tree: TraceTree, pose: Tensor, directions: Tensor, backend: Backend) -> Tensor:
    """(5, H, W): colour, opacity and mean z-depth for a camera.

    `pose` is (3, 4), camera to world; `directions` is (3, H, W), of unit length in its axes.
    """
    check("pose", pose, (3, 4))
    check("directions", directions, (3, None, None))
    check_values(tree)
    kernels = twin(backend, "trace")
    if hasattr(kernels, "render") and tree.ndc is None:
        return kernels.render(tree, pose, directions)
    planes = trace(tree, view_rays(pose, directions), backend).T.reshape(5, *directions.shape[1:])
    planes[4] *= directions[2] / planes[3].clamp_min(1e-10)
    return planes


def view_rays(pose: Tensor, directions: Tensor) -> Rays:
    turned = directions.flatten(1).T @ pose[:, :3].T
    return Rays(pose[:, 3].expand_as(turned).contiguous(), turned)


def weigh(tree: TraceTree, rays: Rays, peaks: Tensor, backend: Backend) -> None:
    """Raise `peaks` (L,) to the greatest weight that any ray gives each leaf. Needs no colour."""
    check_rays(rays)
    check("density", tree.density, (None,))
    check("peaks", peaks, (len(tree.density),))
    origins, directions, _ = marched_rays(tree, rays)
    twin(backend, "trace").weigh(tree, origins, directions, peaks)
