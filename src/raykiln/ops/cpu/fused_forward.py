"""The fast path's forward pass over one packet of rays.

The rays advance as a wavefront. Each gives a few samples to a tile, the tile goes through the
grid and the networks, and the rays that it closed drop out. So products are long, and next to
nothing is computed behind a surface.
"""

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.hashgrid import TILE, encode_tile
from raykiln.ops.cpu.heads import fill_head_row, set_basis, sh_logits
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.march import RayArrays, Steps, contract, find_pending, start_ray, take_step
from raykiln.ops.cpu.maths import exp, sigmoid
from raykiln.ops.cpu.mlp import copy, forward_tile
from raykiln.ops.cpu.packet import RGBA, Field, Packet, Tile
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.ops.fused import MAX_LOG_DENSITY, Cutoffs

_LONGEST_BURST = 6
"""Samples that one ray may give to a tile. Those past its surface are wasted."""


@inline
def _collect(packet: Packet, live: int, steps: Steps, tile: Tile) -> tuple[int, int]:
    """Fill the tile from the live rays. Gives its rows, and how many rays are still live."""
    burst = min(TILE // live, _LONGEST_BURST)
    rows = survivors = 0
    for place in range(live):
        number = read(packet.live, place)
        ray, first = packet.rays[number], rows
        while ray.light and rows - first < burst and (ray.pending or find_pending(ray, steps)):
            step = take_step(ray)
            length = read(steps.edges, step + 1) - read(steps.edges, step)
            t = read(steps.edges, step) + ray.enter + length * ray.jitter
            tile.rays[rows], tile.steps[rows] = number, step
            tile.t[rows], tile.lengths[rows] = t, length
            tile.points[0, rows] = t * ray.dx + ray.x
            tile.points[1, rows] = t * ray.dy + ray.y
            tile.points[2, rows] = t * ray.dz + ray.z
            rows += 1
        packet.live[survivors] = number
        survivors += rows - first == burst
    return rows, survivors


@inline
def _find_alphas(field: Field, shell: float, tile: Tile, rows: int) -> None:
    """Takes the tile's points from local space to the unit cube on the way."""
    points, trunk = tile.points, field.trunk
    for at in range(0, rows, LANES):
        x, y = load(points, at, LANES), load(points, TILE + at, LANES)
        x, y, z, nearness = contract(x, y, load(points, 2 * TILE + at, LANES), shell)
        store(points, at, x)
        store(points, TILE + at, y)
        store(points, 2 * TILE + at, z)
        store(tile.lengths, at, load(tile.lengths, at, LANES) * nearness * field.density_scale)
    encode_tile(field.rows, field.table, points, 0, rows, tile.corners, trunk.values)
    forward_tile(trunk, rows)
    outputs = trunk.widths[-1]
    for row in range(rows):
        tile.depths[row] = read(trunk.values, trunk.output + row * outputs)
    for at in range(0, rows, LANES):
        density = exp(simd.at_most(load(tile.depths, at, LANES), MAX_LOG_DENSITY))
        depth = density * load(tile.lengths, at, LANES)
        store(tile.depths, at, depth)
        store(tile.alphas, at, 1.0 - exp(0.0 - depth))


@inline
def _composite(packet: Packet, first: int, tile: Tile, rows: int, cutoffs: Cutoffs) -> int:
    """Record the rows that are visible as samples, from number `first`. Gives their count."""
    kept = 0
    for row in range(rows):
        ray, alpha = packet.rays[read(tile.rays, row)], read(tile.alphas, row)
        if not (ray.light and alpha >= cutoffs.alpha):
            continue
        light = ray.light - ray.light * alpha
        if light < cutoffs.transmittance:
            light = np.float32(0)
        sample = packet.samples[first + kept]
        sample.ray, sample.step, sample.t = tile.rays[row], tile.steps[row], tile.t[row]
        sample.x, sample.y, sample.z = tile.points[0, row], tile.points[1, row], tile.points[2, row]
        sample.depth, sample.weight, sample.light = tile.depths[row], ray.light - light, light
        ray.light = light
        ray.distance += sample.weight * sample.t
        ray.steps += sample.weight * np.float32(sample.step)
        tile.sources[kept] = row
        kept += 1
    return kept


@inline
def _shade(field: Field, packet: Packet, first: int, tile: Tile, kept: int) -> None:
    head = field.head
    if len(head.widths):
        for row in range(kept):
            fill_head_row(field, packet, packet.samples[first + row].ray, tile.sources[row], row)
        forward_tile(head, kept)
        for row in range(kept):
            logits = load(head.values, head.output + row * head.widths[-1], RGBA)
            store(packet.sample_colours, (first + row) * RGBA, logits)
    else:
        for row in range(kept):
            ray = packet.samples[first + row].ray
            sh_logits(field, packet, ray, tile.sources[row], first + row)
    for number in range(first, first + kept):
        sample = packet.samples[number]
        colour = sigmoid(load(packet.sample_colours, number * RGBA, RGBA))
        store(packet.sample_colours, number * RGBA, colour)
        at = sample.ray * RGBA
        store(packet.colours, at, load(packet.colours, at, RGBA) + colour * sample.weight)


@routine
def trace_packet(
    field: Field,
    steps: Steps,
    rays: RayArrays,
    first: int,
    count: int,
    cutoffs: Cutoffs,
    keep_encodings: bool,
    packet: Packet,
    tile: Tile,
) -> int:
    """Trace `count` rays from number `first`, leaving the results in the packet.

    Gives the number of samples. The rays' `frame` fields are already set.
    """
    live = 0
    for number in range(count):
        ray = packet.rays[number]
        start_ray(ray, rays, first + number, steps)
        ray.light, ray.distance, ray.steps = 1, 0, 0
        store(packet.colours, number * RGBA, simd.broadcast(0.0, RGBA))
        if find_pending(ray, steps):
            set_basis(ray, field.terms, packet.basis[number])
            packet.live[live] = number
            live += 1
    found, width = 0, packet.encodings.shape[1]
    while live:
        rows, live = _collect(packet, live, steps, tile)
        _find_alphas(field, steps.shell, tile, rows)
        kept = _composite(packet, found, tile, rows, cutoffs)
        _shade(field, packet, found, tile, kept)
        for row in range(kept if keep_encodings else 0):
            source = read(tile.sources, row) * width
            copy(field.trunk.values, source, packet.encodings, (found + row) * width, width)
        found += kept
    return found
