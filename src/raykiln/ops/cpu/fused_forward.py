"""The fast path's forward pass over one packet of rays.

The rays advance as a wavefront. Each gives a few samples to a chunk, the chunk goes through the
grid and the networks, and the rays that it closed drop out. So matrix products are long, and
next to nothing is computed behind a surface.
"""

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.fused_footprints import weigh_row
from raykiln.ops.cpu.hashgrid import CHUNK, encode_chunk
from raykiln.ops.cpu.heads import fill_head_row, set_basis, sh_logits
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.march import (
    MarchArrays,
    RayArrays,
    contract,
    find_pending,
    start_ray,
    take_march_step,
)
from raykiln.ops.cpu.maths import exp, sigmoid
from raykiln.ops.cpu.mlp import copy, forward_chunk
from raykiln.ops.cpu.packet import RGBA, Chunk, FieldArrays, Packet, Worker
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.ops.fused import MAX_LOG_DENSITY, Cutoffs

_LONGEST_BURST = 6
"""Samples that one ray may give to a chunk. Those past its surface are wasted."""


@inline
def _collect(packet: Packet, live: int, grid: MarchArrays, chunk: Chunk) -> tuple[int, int]:
    """Fill the chunk from the live rays. Gives its rows, and how many rays are still live."""
    burst = min(CHUNK // live, _LONGEST_BURST)
    rows = survivors = 0
    for place in range(live):
        number = read(packet.live, place)
        ray = packet.rays[number]
        first = rows
        while (
            ray.transmittance and rows - first < burst and (ray.pending or find_pending(ray, grid))
        ):
            march_step = take_march_step(ray)
            length = read(grid.edges, march_step + 1) - read(grid.edges, march_step)
            t = read(grid.edges, march_step) + ray.enter + length * ray.jitter
            chunk.rays[rows] = number
            chunk.march_steps[rows] = march_step
            chunk.t[rows] = t
            chunk.lengths[rows] = length
            chunk.points[0, rows] = t * ray.dx + ray.x
            chunk.points[1, rows] = t * ray.dy + ray.y
            chunk.points[2, rows] = t * ray.dz + ray.z
            rows += 1
        packet.live[survivors] = number
        survivors += rows - first == burst
    return rows, survivors


@inline
def _find_alphas(field: FieldArrays, packet: Packet, shell: float, chunk: Chunk, rows: int) -> None:
    """Takes the chunk's points from local space to the unit cube on the way."""
    points = chunk.points
    trunk = field.trunk
    for at in range(0, rows, LANES):
        x = load(points, at, LANES)
        y = load(points, CHUNK + at, LANES)
        z = load(points, 2 * CHUNK + at, LANES)
        x, y, z, inverse_reach = contract(x, y, z, shell)
        store(points, at, x)
        store(points, CHUNK + at, y)
        store(points, 2 * CHUNK + at, z)
        length = load(chunk.lengths, at, LANES)
        store(chunk.lengths, at, length * inverse_reach * field.density_scale)
    encode_chunk(field.levels, field.table, points, 0, rows, chunk.corners, trunk.values)
    for row in range(rows if field.widest_footprint else 0):
        ray = packet.rays[read(chunk.rays, row)]
        weigh_row(field, ray, read(chunk.t, row), shell, trunk.values, row)
    forward_chunk(trunk, rows)
    outputs = trunk.widths[-1]
    for row in range(rows):  # the log-densities, side by side for the vectors below
        chunk.optical_depths[row] = read(trunk.values, trunk.output + row * outputs)
    for at in range(0, rows, LANES):
        density = exp(simd.at_most(load(chunk.optical_depths, at, LANES), MAX_LOG_DENSITY))
        optical_depth = density * load(chunk.lengths, at, LANES)
        store(chunk.optical_depths, at, optical_depth)
        store(chunk.alphas, at, 1.0 - exp(0.0 - optical_depth))


@inline
def _composite(packet: Packet, first: int, chunk: Chunk, rows: int, cutoffs: Cutoffs) -> int:
    """Record the rows that are visible as samples, from number `first`. Gives their count."""
    kept = 0
    for row in range(rows):
        ray = packet.rays[read(chunk.rays, row)]
        alpha = read(chunk.alphas, row)
        if not (ray.transmittance and alpha >= cutoffs.alpha):
            continue
        transmittance = ray.transmittance - ray.transmittance * alpha
        if transmittance < cutoffs.transmittance:
            transmittance = np.float32(0)
        sample = packet.samples[first + kept]
        sample.ray = chunk.rays[row]
        sample.march_step = chunk.march_steps[row]
        sample.t = chunk.t[row]
        sample.x = chunk.points[0, row]
        sample.y = chunk.points[1, row]
        sample.z = chunk.points[2, row]
        sample.optical_depth = chunk.optical_depths[row]
        sample.weight = ray.transmittance - transmittance
        sample.transmittance = transmittance
        ray.transmittance = transmittance
        ray.distance += sample.weight * sample.t
        ray.weighted_steps += sample.weight * np.float32(sample.march_step)
        chunk.sources[kept] = row
        kept += 1
    return kept


@inline
def _shade(field: FieldArrays, packet: Packet, first: int, chunk: Chunk, kept: int) -> None:
    """Colour the `kept` samples from number `first`, and add them to their rays."""
    head = field.head
    if len(head.widths):
        for row in range(kept):
            fill_head_row(field, packet, packet.samples[first + row].ray, chunk.sources[row], row)
        forward_chunk(head, kept)
        for row in range(kept):
            logits = load(head.values, head.output + row * head.widths[-1], RGBA)
            store(packet.sample_colours, (first + row) * RGBA, logits)
    else:
        for row in range(kept):
            ray = packet.samples[first + row].ray
            sh_logits(field, packet, ray, chunk.sources[row], first + row)
    for number in range(first, first + kept):
        sample = packet.samples[number]
        colour = sigmoid(load(packet.sample_colours, number * RGBA, RGBA))
        store(packet.sample_colours, number * RGBA, colour)
        at = sample.ray * RGBA
        store(packet.colours, at, load(packet.colours, at, RGBA) + colour * sample.weight)


@routine
def trace_packet(
    worker: Worker,
    grid: MarchArrays,
    rays: RayArrays,
    first: int,
    count: int,
    cutoffs: Cutoffs,
    keep_encodings: bool,
) -> int:
    """Trace `count` rays from number `first`, leaving the results in the packet.

    Gives the number of samples. The rays' `frame` and `footprint` fields are already set.
    """
    field, packet, chunk = worker
    live = 0
    for number in range(count):
        ray = packet.rays[number]
        start_ray(ray, rays, first + number, grid)
        ray.transmittance = 1
        ray.distance = 0
        ray.weighted_steps = 0
        store(packet.colours, number * RGBA, simd.broadcast(0.0, RGBA))
        if find_pending(ray, grid):
            set_basis(ray, field.terms, field.lobes, packet.basis[number])
            packet.live[live] = number
            live += 1
    found = 0
    width = packet.encodings.shape[1]
    while live:
        rows, live = _collect(packet, live, grid, chunk)
        _find_alphas(field, packet, grid.shell, chunk, rows)
        kept = _composite(packet, found, chunk, rows, cutoffs)
        _shade(field, packet, found, chunk, kept)
        for row in range(kept if keep_encodings else 0):
            source = read(chunk.sources, row) * width
            copy(field.trunk.values, source, packet.encodings, (found + row) * width, width)
        found += kept
    return found
