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
    set_cotangent,
    shade,
)
from raykiln.ops.cpu.trace_walk import (
    PACKET,
    Arrays,
    Packet,
    arrays_of,
    load_rays,
    new_packet,
    row,
    set_row,
    walk,
)
from raykiln.ops.trace import TraceTree
from raykiln.runtime.threads import run_ranges

__all__ = ["backward", "forward", "index", "render", "weigh"]

_RAYS_PER_PART = 16384
_TILE_WIDTH = 8
_TILE_HEIGHT = PACKET // _TILE_WIDTH
_ROWS_PER_PART = 8 * _TILE_HEIGHT
_SUMS = 4 * PACKET
_reds, _greens, _blues = (simd.picker(range(channel, _SUMS, 4)) for channel in range(3))


@kernel
def _forward(
    tree: Arrays, packet: Packet, origins: np.ndarray, directions: np.ndarray, sums: np.ndarray
) -> None:
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, first)
        count = walk(tree, packet, np.bool_(False))
        if count:
            shade(tree, packet, count)
        for lane in range(min(PACKET, len(origins) - first) if count else 0):
            gain = packet.totals[2, lane]
            store(sums, 5 * (first + lane), load(packet.sums, 4 * lane, 4) * gain)
            sums[first + lane, 3] = packet.totals[0, lane]
            sums[first + lane, 4] = packet.totals[1, lane] * gain


def forward(tree: TraceTree, origins: Tensor, directions: Tensor) -> Tensor:
    arrays, sums = arrays_of(tree), torch.zeros(len(origins), 5)

    def work(start: int, stop: int) -> None:
        parts = (array(tensor)[start:stop] for tensor in (origins, directions, sums))
        _forward(arrays, new_packet(arrays), *parts)

    run_ranges(work, len(origins), _RAYS_PER_PART)
    return sums


@kernel
def _backward(
    tree: Arrays,
    packet: Packet,
    origins: np.ndarray,
    directions: np.ndarray,
    cotangent: np.ndarray,
    density_grad: np.ndarray,
    colour_grad: np.ndarray,
) -> None:
    width = colour_grad.shape[1] * LANES
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, first)
        count = walk(tree, packet, np.bool_(True))
        shade(tree, packet, count)
        for ray in range(first, min(first + PACKET, len(origins))):
            of_rgb = load(cotangent, 5 * ray, 4) * load(IS_RGB, 0, 4)
            set_cotangent(packet, ray - first, of_rgb, cotangent[ray, 3], cotangent[ray, 4])
        for hit in range(count - 1, -1, -1):
            leaf, lane = read(packet.leaf, hit), read(packet.lane, hit)
            by_density, by_logits = hit_gradients(packet, hit)
            density_grad[leaf] += by_density
            for offset in range(0, width, LANES):
                added = repeat_rgb(by_logits) * basis_of(packet, lane, offset)
                place = leaf * width + offset
                store(colour_grad, place, load(colour_grad, place, LANES) + added)


def backward(tree: TraceTree, *tensors: Tensor) -> None:
    """On one thread, since rays share leaves. Tuning uses `trace_descend`, which takes all."""
    arrays = arrays_of(tree)
    _backward(arrays, new_packet(arrays), *map(array, tensors))


@kernel
def _weigh(
    tree: Arrays, packet: Packet, origins: np.ndarray, directions: np.ndarray, peaks: np.ndarray
) -> None:
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, first)
        for hit in range(walk(tree, packet, np.bool_(False))):
            leaf, weight = read(packet.leaf, hit), read(packet.weight, hit)
            if weight > read(peaks, leaf):
                simd.raise_to(peaks, leaf, weight)


def weigh(tree: TraceTree, origins: Tensor, directions: Tensor, peaks: Tensor) -> None:
    arrays = arrays_of(tree)

    def work(start: int, stop: int) -> None:
        rays = array(origins)[start:stop], array(directions)[start:stop]
        _weigh(arrays, new_packet(arrays), *rays, array(peaks))

    run_ranges(work, len(origins), _RAYS_PER_PART)


@inline
def _load_tile(planes: np.ndarray, plane: int, corner: int) -> simd.Vec:
    _, height, width = planes.shape
    first = plane * height * width + corner
    top = simd.join(load(planes, first, _TILE_WIDTH), load(planes, first + width, _TILE_WIDTH))
    first += 2 * width
    bottom = simd.join(load(planes, first, _TILE_WIDTH), load(planes, first + width, _TILE_WIDTH))
    return simd.join(top, bottom)


@inline
def _store_tile(planes: np.ndarray, plane: int, corner: int, tile: simd.Vec) -> None:
    _, height, width = planes.shape
    first = plane * height * width + corner
    for half in simd.low_half(tile), simd.high_half(tile):
        store(planes, first, simd.low_half(half))
        store(planes, first + width, simd.high_half(half))
        first += 2 * width


@kernel
def _render(
    tree: Arrays,
    packet: Packet,
    pose: np.ndarray,
    directions: np.ndarray,
    planes: np.ndarray,
    first_row: int,
    end_row: int,
) -> None:
    """Column by column down a band, so that the leaves of the last tiles are still in cache."""
    _, height, width = planes.shape
    for axis in range(3):
        set_row(packet.rays, axis, simd.broadcast(pose[axis, 3], PACKET))
    for left in range(0, width, _TILE_WIDTH):
        for top in range(first_row, end_row, _TILE_HEIGHT):
            corner = min(top, height - _TILE_HEIGHT) * width + min(left, width - _TILE_WIDTH)
            x, y = _load_tile(directions, 0, corner), _load_tile(directions, 1, corner)
            z = _load_tile(directions, 2, corner)
            for axis in range(3):
                turned = x * pose[axis, 0] + y * pose[axis, 1] + z * pose[axis, 2]
                set_row(packet.rays, 3 + axis, turned)
            count = walk(tree, packet, np.bool_(False))
            sums = simd.broadcast(0, _SUMS)
            if count:
                shade(tree, packet, count)
                sums = load(packet.sums, 0, _SUMS)
            opacity, gain = row(packet.totals, 0), row(packet.totals, 2)
            _store_tile(planes, 0, corner, _reds(sums) * gain)
            _store_tile(planes, 1, corner, _greens(sums) * gain)
            _store_tile(planes, 2, corner, _blues(sums) * gain)
            depth = row(packet.totals, 1) * gain * z / simd.at_least(opacity, 1e-10)
            _store_tile(planes, 3, corner, opacity)
            _store_tile(planes, 4, corner, depth)


def render(tree: TraceTree, pose: Tensor, directions: Tensor) -> Tensor:
    _, height, width = directions.shape
    if height < _TILE_HEIGHT or width < _TILE_WIDTH:
        padded = torch.nn.functional.pad(directions, (0, _TILE_WIDTH, 0, _TILE_HEIGHT))
        return render(tree, pose, padded)[:, :height, :width].contiguous()
    arrays, planes = arrays_of(tree), torch.empty(5, height, width)
    views = array(pose), array(directions), array(planes)
    run_ranges(
        lambda start, stop: _render(arrays, new_packet(arrays), *views, start, stop),
        height,
        _ROWS_PER_PART,
    )
    return planes
