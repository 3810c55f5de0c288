"""Colours a packet's hits, and takes gradients back to them. One vector is five terms of RGB."""

import numpy as np

from raykiln.geometry.harmonics import harmonics
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.maths import exp, sigmoid
from raykiln.ops.cpu.simd import LANES, Vec, load, read, store
from raykiln.ops.cpu.trace_walk import PACKET, Arrays, Packet, row, set_row
from raykiln.ops.trace import GROUP_TERMS

IS_RGB = np.array([1, 1, 1, 0], np.float32)

_PREFETCH_AHEAD = 16
_GROUP = GROUP_TERMS * PACKET

_harmonics = inline(harmonics)
_rotate_3, _rotate_6, _last_term = (
    simd.picker([(lane + shift) % LANES for lane in range(LANES)]) for shift in (3, 6, 12)
)
# From a row for each term, then zeros, to a vector for each ray. Its spare lane takes a zero.
_by_ray = simd.picker([lane // 3 * PACKET + ray for ray in range(PACKET) for lane in range(LANES)])
_first_four = simd.picker(range(4))
repeat_rgb = simd.picker([lane % 3 for lane in range(LANES)])


@inline
def _along(lobes: np.ndarray, term: int, first: int, x: Vec, y: Vec, z: Vec) -> Vec:
    return x * lobes[term, first] + y * lobes[term, first + 1] + z * lobes[term, first + 2]


@routine
def _evaluate_basis(lobes: np.ndarray, packet: Packet) -> None:
    x, y, z = row(packet.rays, 3), row(packet.rays, 4), row(packet.rays, 5)
    terms, width = lobes.shape
    if width == 0:
        values = _harmonics(x, y, z)
        for term in range(terms):
            set_row(packet.functions, term, values[term])
    for term in range(terms if width == 4 else 0):
        value = exp((_along(lobes, term, 1, x, y, z) - 1) * lobes[term, 0])
        set_row(packet.functions, term, value / terms)
    for term in range(terms if width == 11 else 0):
        u, v = _along(lobes, term, 2, x, y, z), _along(lobes, term, 5, x, y, z)
        value = exp(0 - u * u * lobes[term, 0] - v * v * lobes[term, 1])
        set_row(packet.functions, term, value * _along(lobes, term, 8, x, y, z) / terms)
    for group in range(len(packet.basis)):
        rows = simd.join(load(packet.functions, group * _GROUP, _GROUP), simd.broadcast(0, _GROUP))
        store(packet.basis, group * PACKET * LANES, _by_ray(rows))


@inline
def basis_of(packet: Packet, lane: int, offset: int) -> Vec:
    """What a ray multiplies the vector at `offset` in a leaf's colour by."""
    return load(packet.basis, offset * PACKET + lane * LANES, LANES)


@inline
def _sum_terms(products: Vec) -> Vec:
    pairs = products + _rotate_3(products)
    return _first_four(pairs + _rotate_6(pairs) + _last_term(products))


@inline
def _prefetch_leaf(colour: np.ndarray, leaf: int) -> None:
    """The loops over a leaf's vectors use `while`, since a `range` with a step divides."""
    width, offset = colour.shape[1] * LANES, 0
    while offset < width:
        simd.prefetch(colour, leaf * width + offset)
        offset += 2 * LANES if colour.itemsize == 2 else LANES


@routine
def shade(tree: Arrays, packet: Packet, count: int) -> None:
    """Fill `rgb` and `sums`."""
    for hit in range(min(count, _PREFETCH_AHEAD)):
        _prefetch_leaf(tree.colour, read(packet.leaf, hit))
    _evaluate_basis(tree.lobes, packet)
    width = tree.colour.shape[1] * LANES
    for hit in range(count):
        _prefetch_leaf(tree.colour, read(packet.leaf, min(hit + _PREFETCH_AHEAD, count - 1)))
        leaf, lane = read(packet.leaf, hit) * width, read(packet.lane, hit)
        products = simd.load_floats(tree.colour, leaf) * basis_of(packet, lane, 0)
        offset = LANES
        while offset < width:
            terms = simd.load_floats(tree.colour, leaf + offset)
            products += terms * basis_of(packet, lane, offset)
            offset += LANES
        store(packet.rgb, 4 * hit, _sum_terms(products))
    for first in range(0, 4 * count, LANES):
        store(packet.rgb, first, sigmoid(load(packet.rgb, first, LANES)))
    for first in range(0, 4 * PACKET, LANES):
        store(packet.sums, first, simd.broadcast(0, LANES))
    for hit in range(count):
        lane = 4 * read(packet.lane, hit)
        added = load(packet.rgb, 4 * hit, 4) * read(packet.weight, hit)
        store(packet.sums, lane, load(packet.sums, lane, 4) + added)


@inline
def set_cotangent(
    packet: Packet, lane: int, of_rgb: Vec, of_opacity: float, of_depth: float
) -> None:
    """`of_rgb` ends in 0. A stopped ray was divided by its opacity, which is undone here."""
    gain = packet.totals[2, lane]
    if packet.totals[0, lane] == 1:
        gathered = simd.total(of_rgb * load(packet.sums, 4 * lane, 4))
        of_opacity = -(gathered + of_depth * packet.totals[1, lane]) * gain * gain
    store(packet.cotangents, 8 * lane, of_rgb * gain)
    packet.cotangents[lane, 4] = of_opacity
    packet.cotangents[lane, 5] = of_depth * gain
    packet.cotangents[lane, 6] = 0


@inline
def hit_gradients(packet: Packet, hit: int) -> tuple[float, Vec]:
    """By the hit's density, and by its logits. Call it for each hit, from the last to the first."""
    ray = 8 * read(packet.lane, hit)
    rgb, weight = load(packet.rgb, 4 * hit, 4), read(packet.weight, hit)
    scaled = load(packet.cotangents, ray, 4) * rgb
    worth = simd.total(scaled) + read(packet.cotangents, ray + 4)
    worth += read(packet.cotangents, ray + 5) * read(packet.middle, hit)
    behind = read(packet.cotangents, ray + 6)
    store(packet.cotangents, ray + 6, simd.broadcast(behind + weight * worth, 1))
    by_density = read(packet.length, hit) * (read(packet.light, hit) * worth - behind)
    return by_density, scaled * (1 - rgb) * weight
