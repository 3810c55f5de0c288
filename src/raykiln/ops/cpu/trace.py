"""Octree tracing on the CPU, a packet of rays at a time."""

import numpy as np
import torch
from torch import Tensor

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.ops.cpu.trace_grid import index
from raykiln.ops.cpu.trace_shade import (
    IS_RGB,
    basis_of,
    hit_gradients,
    repeat_rgb,
    set_ray_gradient,
    shade,
)
from raykiln.ops.cpu.trace_walk import (
    PACKET,
    Packet,
    TreeArrays,
    load_rays,
    new_packet,
    row,
    set_row,
    tree_arrays,
    walk,
)
from raykiln.ops.trace import TraceTree
from raykiln.runtime.threads import run_ranges

__all__ = ["backward", "forward", "index", "render", "weigh"]

_RAYS_PER_TASK = 16384
_PATCH_WIDTH = 8
"""A camera's packets are patches of its picture, whose rays meet the same leaves."""
_PATCH_HEIGHT = PACKET // _PATCH_WIDTH
_ROWS_PER_TASK = 8 * _PATCH_HEIGHT
_SUMS = 4 * PACKET
_reds, _greens, _blues = (simd.picker(range(channel, _SUMS, 4)) for channel in range(3))


@kernel
def _forward(
    tree: TreeArrays,
    packet: Packet,
    origins: np.ndarray,
    directions: np.ndarray,
    views: np.ndarray,
    sums: np.ndarray,
) -> None:
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, views, first)
        count = walk(tree, packet, np.bool_(False))
        if count:
            shade(tree, packet, count)
        for lane in range(min(PACKET, len(origins) - first) if count else 0):
            normaliser = packet.normaliser[lane]
            store(sums, 5 * (first + lane), load(packet.sums, 4 * lane, 4) * normaliser)
            sums[first + lane, 3] = packet.opacity[lane]
            sums[first + lane, 4] = packet.distance[lane] * normaliser


def forward(tree: TraceTree, origins: Tensor, directions: Tensor, views: Tensor) -> Tensor:
    arrays = tree_arrays(tree)
    sums = torch.zeros(len(origins), 5)

    def work(start: int, stop: int) -> None:
        parts = (array(whole)[start:stop] for whole in (origins, directions, views, sums))
        _forward(arrays, new_packet(arrays), *parts)

    run_ranges(work, len(origins), _RAYS_PER_TASK)
    return sums


@kernel
def _backward(
    tree: TreeArrays,
    packet: Packet,
    origins: np.ndarray,
    directions: np.ndarray,
    views: np.ndarray,
    gradient: np.ndarray,
    density_gradient: np.ndarray,
    colour_gradient: np.ndarray,
) -> None:
    width = colour_gradient.shape[1] * LANES
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, views, first)
        count = walk(tree, packet, np.bool_(True))
        shade(tree, packet, count)
        for ray in range(first, min(first + PACKET, len(origins))):
            rgb_gradient = load(gradient, 5 * ray, 4) * load(IS_RGB, 0, 4)
            set_ray_gradient(packet, ray - first, rgb_gradient, gradient[ray, 3], gradient[ray, 4])
        for hit in range(count - 1, -1, -1):
            leaf = read(packet.leaf, hit)
            lane = read(packet.lane, hit)
            leaf_density_gradient, logit_gradient = hit_gradients(packet, hit)
            density_gradient[leaf] += leaf_density_gradient
            for offset in range(0, width, LANES):
                added = repeat_rgb(logit_gradient) * basis_of(packet, lane, offset)
                place = leaf * width + offset
                store(colour_gradient, place, load(colour_gradient, place, LANES) + added)


def backward(
    tree: TraceTree,
    origins: Tensor,
    directions: Tensor,
    views: Tensor,
    gradient: Tensor,
    density_gradient: Tensor,
    colour_gradient: Tensor,
) -> None:
    """On one thread, since rays share leaves. Tuning uses `trace_descend`, which takes all."""
    arrays = tree_arrays(tree)
    _backward(
        arrays,
        new_packet(arrays),
        array(origins),
        array(directions),
        array(views),
        array(gradient),
        array(density_gradient),
        array(colour_gradient),
    )


@kernel
def _weigh(
    tree: TreeArrays, packet: Packet, origins: np.ndarray, directions: np.ndarray, peaks: np.ndarray
) -> None:
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, directions, first)
        for hit in range(walk(tree, packet, np.bool_(False))):
            leaf = read(packet.leaf, hit)
            weight = read(packet.weight, hit)
            if weight > read(peaks, leaf):
                simd.raise_to(peaks, leaf, weight)


def weigh(tree: TraceTree, origins: Tensor, directions: Tensor, peaks: Tensor) -> None:
    arrays = tree_arrays(tree)

    def work(start: int, stop: int) -> None:
        rays = slice(start, stop)
        packet = new_packet(arrays)
        _weigh(arrays, packet, array(origins)[rays], array(directions)[rays], array(peaks))

    run_ranges(work, len(origins), _RAYS_PER_TASK)


@inline
def _load_patch(planes: np.ndarray, plane: int, corner: int) -> simd.Vec:
    _, height, width = planes.shape
    first = plane * height * width + corner
    top = simd.join(load(planes, first, _PATCH_WIDTH), load(planes, first + width, _PATCH_WIDTH))
    first += 2 * width
    bottom = simd.join(load(planes, first, _PATCH_WIDTH), load(planes, first + width, _PATCH_WIDTH))
    return simd.join(top, bottom)


@inline
def _store_patch(planes: np.ndarray, plane: int, corner: int, patch: simd.Vec) -> None:
    _, height, width = planes.shape
    first = plane * height * width + corner
    for half in simd.low_half(patch), simd.high_half(patch):
        store(planes, first, simd.low_half(half))
        store(planes, first + width, simd.high_half(half))
        first += 2 * width


@kernel
def _render(
    tree: TreeArrays,
    packet: Packet,
    pose: np.ndarray,
    directions: np.ndarray,
    planes: np.ndarray,
    first_row: int,
    end_row: int,
) -> None:
    """Column by column down a band, so that the leaves of the last patches are still in cache."""
    _, height, width = planes.shape
    for axis in range(3):
        set_row(packet.origins, axis, simd.broadcast(pose[axis, 3], PACKET))
    for left in range(0, width, _PATCH_WIDTH):
        for top in range(first_row, end_row, _PATCH_HEIGHT):
            corner = min(top, height - _PATCH_HEIGHT) * width + min(left, width - _PATCH_WIDTH)
            x, y = _load_patch(directions, 0, corner), _load_patch(directions, 1, corner)
            z = _load_patch(directions, 2, corner)
            for axis in range(3):
                turned = x * pose[axis, 0] + y * pose[axis, 1] + z * pose[axis, 2]
                set_row(packet.directions, axis, turned)
                set_row(packet.views, axis, turned)
            count = walk(tree, packet, np.bool_(False))
            sums = simd.broadcast(0, _SUMS)
            if count:
                shade(tree, packet, count)
                sums = load(packet.sums, 0, _SUMS)
            opacity = row(packet.opacity, 0)
            normaliser = row(packet.normaliser, 0)
            _store_patch(planes, 0, corner, _reds(sums) * normaliser)
            _store_patch(planes, 1, corner, _greens(sums) * normaliser)
            _store_patch(planes, 2, corner, _blues(sums) * normaliser)
            depth = row(packet.distance, 0) * normaliser * z / simd.at_least(opacity, 1e-10)
            _store_patch(planes, 3, corner, opacity)
            _store_patch(planes, 4, corner, depth)


def render(tree: TraceTree, pose: Tensor, directions: Tensor) -> Tensor:
    _, height, width = directions.shape
    if height < _PATCH_HEIGHT or width < _PATCH_WIDTH:
        padded = torch.nn.functional.pad(directions, (0, _PATCH_WIDTH, 0, _PATCH_HEIGHT))
        return render(tree, pose, padded)[:, :height, :width].contiguous()
    arrays = tree_arrays(tree)
    planes = torch.empty(5, height, width)

    def work(start: int, stop: int) -> None:
        packet = new_packet(arrays)
        _render(arrays, packet, array(pose), array(directions), array(planes), start, stop)

    run_ranges(work, height, _ROWS_PER_TASK)
    return planes
