"""Colours a packet's hits, and takes gradients back to them. One vector is five terms of RGB."""

import numpy as np

from raykiln.geometry.harmonics import harmonics
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.maths import exp, sigmoid
from raykiln.ops.cpu.simd import LANES, Vec, load, read, store
from raykiln.ops.cpu.trace_walk import PACKET, Packet, TreeArrays, row, set_row
from raykiln.ops.trace import GROUP_TERMS

IS_RGB = np.array([1, 1, 1, 0], np.float32)

# A row of `Packet.gradients` starts with the gradient of the ray's RGB, and a zero. Then come those
# of its opacity and its distance, and the sum of weight × gradient over the hits behind this one.
_OPACITY, _DISTANCE, _BEHIND = range(4, 7)
_GRADIENTS_WIDTH = 8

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
    x, y, z = row(packet.views, 0), row(packet.views, 1), row(packet.views, 2)
    terms, width = lobes.shape
    if width == 0:  # spherical harmonics
        values = _harmonics(x, y, z)
        for term in range(terms):
            set_row(packet.functions, term, values[term])
    for term in range(terms if width == 4 else 0):  # spherical Gaussians
        value = exp((_along(lobes, term, 1, x, y, z) - 1) * lobes[term, 0])
        set_row(packet.functions, term, value / terms)
    for term in range(terms if width == 11 else 0):  # anisotropic ones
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
    width = colour.shape[1] * LANES
    offset = 0
    while offset < width:
        simd.prefetch(colour, leaf * width + offset)
        offset += 2 * LANES if colour.itemsize == 2 else LANES


@routine
def shade(tree: TreeArrays, packet: Packet, count: int) -> None:
    """Find the colour of each hit, and its weighted sum for each ray."""
    for hit in range(min(count, _PREFETCH_AHEAD)):
        _prefetch_leaf(tree.colour, read(packet.leaf, hit))
    _evaluate_basis(tree.lobes, packet)
    width = tree.colour.shape[1] * LANES
    for hit in range(count):
        _prefetch_leaf(tree.colour, read(packet.leaf, min(hit + _PREFETCH_AHEAD, count - 1)))
        leaf = read(packet.leaf, hit) * width
        lane = read(packet.lane, hit)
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
def set_ray_gradient(
    packet: Packet, lane: int, rgb_gradient: Vec, opacity_gradient: float, distance_gradient: float
) -> None:
    """`rgb_gradient` ends in 0. A stopped ray was divided by its opacity, which is undone here."""
    normaliser = packet.normaliser[lane]
    if packet.opacity[lane] == 1:
        gathered = simd.total(rgb_gradient * load(packet.sums, 4 * lane, 4))
        opacity_gradient = (
            -(gathered + distance_gradient * packet.distance[lane]) * normaliser * normaliser
        )
    store(packet.gradients, _GRADIENTS_WIDTH * lane, rgb_gradient * normaliser)
    packet.gradients[lane, _OPACITY] = opacity_gradient
    packet.gradients[lane, _DISTANCE] = distance_gradient * normaliser
    packet.gradients[lane, _BEHIND] = 0


@inline
def hit_gradients(packet: Packet, hit: int) -> tuple[float, Vec]:
    """The gradients of a hit's density and logits. Call it for each hit, from last to first."""
    ray = _GRADIENTS_WIDTH * read(packet.lane, hit)
    rgb = load(packet.rgb, 4 * hit, 4)
    weight = read(packet.weight, hit)
    scaled = load(packet.gradients, ray, 4) * rgb
    weight_gradient = simd.total(scaled) + read(packet.gradients, ray + _OPACITY)
    weight_gradient += read(packet.gradients, ray + _DISTANCE) * read(packet.middle, hit)
    behind = read(packet.gradients, ray + _BEHIND)
    store(packet.gradients, ray + _BEHIND, simd.broadcast(behind + weight * weight_gradient, 1))
    density_gradient = read(packet.length, hit) * (
        read(packet.transmittance, hit) * weight_gradient - behind
    )
    return density_gradient, scaled * (1 - rgb) * weight
