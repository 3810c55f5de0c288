"""Walks a packet of rays through an octree together, one ray a lane, and lists what they hit.

Only links and densities are read here. Colours, which are most of the memory, are left until the
list is known and they can be prefetched.
"""

from typing import NamedTuple

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import array, inline, routine
from raykiln.ops.cpu.maths import exp
from raykiln.ops.cpu.simd import Vec, at_least, at_most, gather_where, mask_bits, where
from raykiln.ops.trace import GROUP_TERMS, TraceTree, group_count

PACKET = 32
"""Crossing a leaf is a chain of gathers that wait for each other, so two vectors of rays cost
little more than one."""
LANE_NUMBERS = np.arange(PACKET, dtype=np.int32)

_DIAGONAL = 3**0.5


class TreeArrays(NamedTuple):
    """A TraceTree, as kernels take it."""

    cells: np.ndarray
    grids: np.ndarray
    density: np.ndarray
    colour: np.ndarray
    cube_transform: np.ndarray
    lobes: np.ndarray
    levels: int
    grid_levels: int
    most_leaves: int
    """That one ray can cross."""
    step: float
    stop: float


class Packet(NamedTuple):
    """One thread's working memory."""

    origins: np.ndarray
    directions: np.ndarray
    views: np.ndarray
    """Each is (3, PACKET). Rays go along their directions, and are coloured by their views."""
    opacity: np.ndarray
    distance: np.ndarray
    """Both (PACKET,). The distance is a sum over the hits' weights."""
    normaliser: np.ndarray
    """(PACKET,): what a ray's sums are multiplied by. It makes a stopped ray opaque."""
    sums: np.ndarray
    """(PACKET, 4): weighted RGB."""
    gradients: np.ndarray
    """(PACKET, 8): see the columns in `trace_shade`."""
    functions: np.ndarray
    """(terms, PACKET): the basis."""
    basis: np.ndarray
    """(groups, PACKET, 16): the same, laid out as a leaf's colour is."""
    norms: np.ndarray
    """(PACKET,): its squared length, for tuning."""
    # The rest have an entry for each hit. Those of one ray are in order, front to back.
    leaf: np.ndarray
    lane: np.ndarray
    weight: np.ndarray
    length: np.ndarray
    middle: np.ndarray
    """The distance to the middle of the ray's path through the leaf."""
    transmittance: np.ndarray
    """Just past the hit."""
    rgb: np.ndarray
    """Four floats a hit, of which the last means nothing."""


def tree_arrays(tree: TraceTree) -> TreeArrays:
    colour = array(tree.colour)
    return TreeArrays(
        cells=array(tree.cells),
        grids=array(tree.index),
        density=array(tree.density),
        colour=colour.view(np.uint16) if colour.dtype == np.float16 else colour,
        cube_transform=array(tree.cube_transform),
        lobes=array(tree.lobes),
        levels=tree.levels,
        grid_levels=tree.index.shape[1].bit_length() - 1,
        most_leaves=min(4 * 2**tree.levels + 64, int(_DIAGONAL / tree.step) + 2),
        step=float(tree.step),
        stop=float(tree.stop),
    )


def new_packet(tree: TreeArrays) -> Packet:
    """Room for the longest possible walk. Pages that no walk reaches are never touched."""
    groups = group_count(len(tree.lobes))
    hits = (tree.most_leaves + 1) * PACKET
    return Packet(
        origins=np.zeros((3, PACKET), np.float32),
        directions=np.zeros((3, PACKET), np.float32),
        views=np.zeros((3, PACKET), np.float32),
        opacity=np.zeros(PACKET, np.float32),
        distance=np.zeros(PACKET, np.float32),
        normaliser=np.zeros(PACKET, np.float32),
        sums=np.zeros((PACKET, 4), np.float32),
        gradients=np.zeros((PACKET, 8), np.float32),
        functions=np.zeros((groups * GROUP_TERMS, PACKET), np.float32),
        basis=np.zeros((groups, PACKET, 16), np.float32),
        norms=np.zeros(PACKET, np.float32),
        leaf=np.empty(hits, np.int32),
        lane=np.empty(hits, np.int32),
        weight=np.empty(hits, np.float32),
        length=np.empty(hits, np.float32),
        middle=np.empty(hits, np.float32),
        transmittance=np.empty(hits, np.float32),
        rgb=np.empty(4 * hits, np.float32),
    )


@inline
def row(table: np.ndarray, number: int) -> Vec:
    return simd.load(table, number * PACKET, PACKET)


@inline
def set_row(table: np.ndarray, number: int, vector: Vec) -> None:
    simd.store(table, number * PACKET, vector)


@inline
def _mirrored(tree: TreeArrays, packet: Packet, axis: int, heading: Vec) -> tuple[Vec, Vec, Vec]:
    """Start, speed and octant bit on one axis, mirrored so that the ray goes up it."""
    start = row(packet.origins, axis) * tree.cube_transform[0, axis] + tree.cube_transform[1, axis]
    backwards = heading < 0
    bit = simd.to_int(where(backwards, simd.broadcast(4 >> axis, PACKET), 0))
    return where(backwards, 1 - start, start), at_least(simd.absolute(heading), 1e-12), bit


@inline
def _voxel(position: Vec, side: int) -> Vec:
    return simd.to_int(at_most(at_least(position, 0), side - 1))


@inline
def _find(tree: TreeArrays, live: Vec, octant: Vec, x: Vec, y: Vec, z: Vec) -> tuple[Vec, Vec, Vec]:
    """The cell (0 or ~leaf) at each voxel, and how far it reaches.

    It goes on for `run` cubes along every axis, each of them `1 << shift` voxels long.
    """
    bits = tree.grid_levels
    below = tree.levels - tree.grid_levels
    place = ((octant << bits | x >> below) << bits | y >> below) << bits | z >> below
    entry = gather_where(live, tree.grids, place, -1)
    inner = entry > -1
    cell = where(inner, entry, 0)
    run = where(inner, 1, 0 - entry)
    shift = (entry & 0) + below
    while mask_bits(inner):
        below -= 1
        slot = ((x >> below & 1) << 2 | (y >> below & 1) << 1 | z >> below & 1) ^ octant
        cell = gather_where(inner, tree.cells, cell << 3 | slot, cell)
        shift = where(inner, below, shift)
        inner = cell > 0
    return cell, run, shift


@routine
def walk(tree: TreeArrays, packet: Packet, for_gradients: bool) -> int:
    """Find the rays' opacities and distances, and list their hits. Gives the number of hits."""
    dx = row(packet.directions, 0) * tree.cube_transform[0, 0]
    dy = row(packet.directions, 1) * tree.cube_transform[0, 1]
    dz = row(packet.directions, 2) * tree.cube_transform[0, 2]
    world_length = 1 / simd.sqrt(dx * dx + dy * dy + dz * dz)
    x0, dx, x_bit = _mirrored(tree, packet, 0, dx * world_length)
    y0, dy, y_bit = _mirrored(tree, packet, 1, dy * world_length)
    z0, dz, z_bit = _mirrored(tree, packet, 2, dz * world_length)
    octant = x_bit | y_bit | z_bit
    inverse_x = 1 / dx
    inverse_y = 1 / dy
    inverse_z = 1 / dz
    enter = 0 - at_most(at_most(at_most(x0 * inverse_x, y0 * inverse_y), z0 * inverse_z), 0)
    leave = at_most(at_most((1 - x0) * inverse_x, (1 - y0) * inverse_y), (1 - z0) * inverse_z)
    end = leave - enter

    # From here on positions are in voxels, and distances run from the entry.
    side = 1 << tree.levels
    x0, y0, z0 = (x0 + enter * dx) * side, (y0 + enter * dy) * side, (z0 + enter * dz) * side
    dx, dy, dz = dx * side, dy * side, dz * side
    inverse_x = inverse_x / side
    inverse_y = inverse_y / side
    inverse_z = inverse_z / side
    at = simd.broadcast(0, PACKET)
    distance = simd.broadcast(0, PACKET)
    transmittance = simd.broadcast(1, PACKET)
    live = (at < end) & (world_length > 0) & (x0 + y0 + z0 + world_length < np.inf)
    count = 0
    for _ in range(tree.most_leaves):
        if not mask_bits(live):
            break
        x, y, z = _voxel(x0 + at * dx, side), _voxel(y0 + at * dy, side), _voxel(z0 + at * dz, side)
        cell, run, shift = _find(tree, live, octant, x, y, z)
        exit_x = (simd.to_float((x >> shift) + run << shift) - x0) * inverse_x
        exit_y = (simd.to_float((y >> shift) + run << shift) - y0) * inverse_y
        exit_z = (simd.to_float((z >> shift) + run << shift) - z0) * inverse_z
        after = at_least(at_most(at_most(exit_x, exit_y), exit_z), at) + tree.step
        # Noticing a stop one leaf late lets the next search begin before this density is in.
        unstopped = transmittance > tree.stop
        live = live & unstopped & (after < end)
        if mask_bits(cell < 0):
            leaf = cell ^ -1
            density = gather_where(cell < 0, tree.density, leaf, 0)
            hit = unstopped & (density > 0)
            length = (after - at) * world_length
            behind = where(hit, transmittance * exp(0 - density * length), transmittance)
            weight = transmittance - behind
            middle = (enter + (at + after) * 0.5) * world_length
            distance = where(hit, distance + weight * middle, distance)
            transmittance = behind
            if for_gradients:
                simd.store_packed(hit, packet.length, count, length)
                simd.store_packed(hit, packet.middle, count, middle)
                simd.store_packed(hit, packet.transmittance, count, transmittance)
            simd.store_packed(hit, packet.lane, count, row(LANE_NUMBERS, 0))
            simd.store_packed(hit, packet.weight, count, weight)
            count = simd.store_packed(hit, packet.leaf, count, leaf)
        at = after
    set_row(packet.opacity, 0, where(transmittance > tree.stop, 1 - transmittance, 1))
    set_row(packet.distance, 0, distance)
    set_row(packet.normaliser, 0, where(transmittance > tree.stop, 1, 1 / (1 - transmittance)))
    return count


@inline
def load_rays(
    packet: Packet, origins: np.ndarray, directions: np.ndarray, views: np.ndarray, first: int
) -> None:
    """Lanes past the last ray get no direction, and so hit nothing."""
    present = row(LANE_NUMBERS, 0) < len(origins) - first
    for axis in range(3):
        places = (row(LANE_NUMBERS, 0) + first) * 3 + axis
        set_row(packet.origins, axis, gather_where(present, origins, places, np.nan))
        set_row(packet.directions, axis, gather_where(present, directions, places, np.nan))
        set_row(packet.views, axis, gather_where(present, views, places, np.nan))
