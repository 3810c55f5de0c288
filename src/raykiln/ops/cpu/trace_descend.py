"""Tuning on the CPU: forward, loss, backward and update in one visit to each packet."""

import numpy as np
from torch import Tensor

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, kernel
from raykiln.ops.cpu.simd import LANES, Vec, load, read, store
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
    tree_arrays,
    walk,
)
from raykiln.ops.trace import TraceTree
from raykiln.ops.trace_descend import BEHIND, OPACITY, TARGET_WIDTH, VISIBILITY, Rates
from raykiln.runtime.threads import run_ranges

_RAYS_PER_TASK = 8192
_last_lane = simd.picker([3])


@inline
def _differentiate_loss(
    packet: Packet, lane: int, targets: np.ndarray, ray: int, opacity_weight: float
) -> None:
    target = load(targets, ray * TARGET_WIDTH, 4)
    behind = load(targets, ray * TARGET_WIDTH + BEHIND, 4)
    opacity = packet.opacity[lane]
    visibility = targets[ray, VISIBILITY]
    seen = load(packet.sums, 4 * lane, 4) * packet.normaliser[lane] + behind * (1 - opacity)
    rgb_gradient = (seen * visibility - target) * visibility * load(IS_RGB, 0, 4)
    opacity_gradient = opacity_weight * visibility * visibility * (opacity - targets[ray, OPACITY])
    set_ray_gradient(
        packet, lane, rgb_gradient, opacity_gradient - simd.total(rgb_gradient * behind), 0.0
    )


@inline
def _squared_basis(packet: Packet) -> Vec:
    squares = simd.broadcast(0, PACKET)
    for term in range(len(packet.functions)):
        squares += row(packet.functions, term) * row(packet.functions, term)
    return squares


@kernel
def _descend(
    tree: TreeArrays,
    packet: Packet,
    moments: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    views: np.ndarray,
    targets: np.ndarray,
    rates: Rates,
) -> None:
    width = tree.colour.shape[1] * LANES
    is_rgb = load(IS_RGB, 0, 4) > 0
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, views, first)
        count = walk(tree, packet, np.bool_(True))
        if not count:
            continue
        for hit in range(count):
            simd.prefetch(moments, 4 * read(packet.leaf, hit))
        shade(tree, packet, count)
        for ray in range(first, min(first + PACKET, len(origins))):
            _differentiate_loss(packet, ray - first, targets, ray, rates.opacity_weight)
        store(packet.norms, 0, _squared_basis(packet))
        for hit in range(count - 1, -1, -1):
            leaf = read(packet.leaf, hit)
            lane = read(packet.lane, hit)
            density_gradient, logit_gradient = hit_gradients(packet, hit)
            density = load(tree.density, leaf, 1)
            gradient = simd.where(
                is_rgb,
                logit_gradient * rates.colour_gain,
                density_gradient * read(tree.density, leaf),
            )
            squares = gradient * simd.where(is_rgb, gradient * read(packet.norms, lane), gradient)
            moment = load(moments, 4 * leaf, 4) * rates.decay + squares
            store(moments, 4 * leaf, moment)
            move = gradient / simd.sqrt(moment + rates.floor * rates.floor)
            log_change = _last_lane(move) * rates.density
            # The density moves in its logarithm: this is exp(-log_change), to second order.
            store(tree.density, leaf, density * (1 - log_change * (1 - log_change * 0.5)))
            offset = 0
            while offset < width:
                basis = basis_of(packet, lane, offset)
                change = repeat_rgb(move) * basis * load(rates.colour, offset, LANES)
                place = leaf * width + offset
                store(tree.colour, place, load(tree.colour, place, LANES) - change)
                offset += LANES


def descend(
    tree: TraceTree,
    moments: Tensor,
    origins: Tensor,
    directions: Tensor,
    views: Tensor,
    targets: Tensor,
    rates: Rates,
) -> None:
    arrays = tree_arrays(tree)
    kernel_rates = Rates._make([array(rates.colour), *map(np.float32, rates[1:])])

    def work(start: int, stop: int) -> None:
        rays = slice(start, stop)
        _descend(
            arrays,
            new_packet(arrays),
            array(moments),
            array(origins[rays]),
            array(directions[rays]),
            array(views[rays]),
            array(targets[rays].float()),
            kernel_rates,
        )

    run_ranges(work, len(origins), _RAYS_PER_TASK)
