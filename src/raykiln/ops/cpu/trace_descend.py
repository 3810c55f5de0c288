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
    walk,
)
from raykiln.ops.trace import TraceTree
from raykiln.ops.trace_descend import GOAL_WIDTH, Rates
from raykiln.runtime.threads import run_ranges

_RAYS_PER_PART = 8192
_last_lane = simd.picker([3])


@inline
def _set_loss(
    packet: Packet, lane: int, goals: np.ndarray, ray: int, opacity_weight: float
) -> None:
    target, behind = load(goals, ray * GOAL_WIDTH, 4), load(goals, ray * GOAL_WIDTH + 4, 4)
    opacity, share = packet.totals[0, lane], goals[ray, 7]
    seen = load(packet.sums, 4 * lane, 4) * packet.totals[2, lane] + behind * (1 - opacity)
    of_rgb = (seen * share - target) * share * load(IS_RGB, 0, 4)
    of_opacity = opacity_weight * share * share * (opacity - goals[ray, 3])
    set_cotangent(packet, lane, of_rgb, of_opacity - simd.total(of_rgb * behind), 0.0)


@inline
def _squared_basis(packet: Packet) -> Vec:
    squares = simd.broadcast(0, PACKET)
    for term in range(len(packet.functions)):
        squares += row(packet.functions, term) * row(packet.functions, term)
    return squares


@kernel
def _descend(
    tree: Arrays,
    packet: Packet,
    moments: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    goals: np.ndarray,
    rates: Rates,
) -> None:
    width, is_rgb = tree.colour.shape[1] * LANES, load(IS_RGB, 0, 4) > 0
    for first in range(0, len(origins), PACKET):
        load_rays(packet, origins, directions, first)
        count = walk(tree, packet, np.bool_(True))
        if not count:
            continue
        for hit in range(count):
            simd.prefetch(moments, 4 * read(packet.leaf, hit))
        shade(tree, packet, count)
        for ray in range(first, min(first + PACKET, len(origins))):
            _set_loss(packet, ray - first, goals, ray, rates.opacity_weight)
        store(packet.norms, 0, _squared_basis(packet))
        for hit in range(count - 1, -1, -1):
            leaf, lane = read(packet.leaf, hit), read(packet.lane, hit)
            by_density, by_logits = hit_gradients(packet, hit)
            density = load(tree.density, leaf, 1)
            gradient = simd.where(is_rgb, by_logits, by_density * read(tree.density, leaf))
            squares = gradient * simd.where(is_rgb, gradient * read(packet.norms, lane), gradient)
            moment = load(moments, 4 * leaf, 4) * rates.decay + squares
            store(moments, 4 * leaf, moment)
            move = gradient / simd.sqrt(moment + rates.floor * rates.floor)
            thinning = _last_lane(move) * rates.density
            store(tree.density, leaf, density * (1 - thinning * (1 - thinning * 0.5)))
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
    goals: Tensor,
    rates: Rates,
) -> None:
    arrays = arrays_of(tree)
    plain = Rates._make([array(rates.colour), *map(np.float32, rates[1:])])

    def work(start: int, stop: int) -> None:
        parts = (array(tensor[start:stop].float()) for tensor in (origins, directions, goals))
        _descend(arrays, new_packet(arrays), array(moments), *parts, plain)

    run_ranges(work, len(origins), _RAYS_PER_PART)
