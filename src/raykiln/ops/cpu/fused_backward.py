"""The fast path's backward pass over one packet of rays.

Compositing is differentiated for every sample, which is cheap. That shows which samples matter:
most of the gradient comes from a few, and only a draw of them goes back through the networks.
"""

from typing import NamedTuple

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.hashgrid import TILE
from raykiln.ops.cpu.heads import CODE_START, clear_row, fill_head_row, sh_gradient
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.mlp import backward_tile, copy, forward_tile
from raykiln.ops.cpu.packet import RGBA, Field, Packet, Tile
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.ops.fused import EVEN_SHARE, HEAD_FEATURES, Loss
from raykiln.ops.hashgrid import FEATURES


class Targets(NamedTuple):
    frames: np.ndarray
    colours: np.ndarray
    backgrounds: np.ndarray
    weights: np.ndarray


class Results(NamedTuple):
    """Where a share of the rays leaves the gradients that are not its networks'."""

    points: np.ndarray
    features: np.ndarray
    code_gradient: np.ndarray


@inline
def score_rays(
    packet: Packet, targets: Targets, first: int, count: int, huber: float, errors: np.ndarray
) -> None:
    """Replace each ray's colour by the slope of the loss."""
    for number in range(count):
        ray, index = packet.rays[number], first + number
        ray.loss_weight = targets.weights[index]
        ray.backdrop = ray.behind_weight = ray.behind_steps = ray.behind_slope = 0
        squares = 0.0
        for channel in range(3):
            background = targets.backgrounds[index, channel]
            seen = packet.colours[number, channel] + ray.light * background
            error = seen - targets.colours[index, channel]
            slope = ray.loss_weight * min(max(error, -huber), huber)
            packet.colours[number, channel] = slope
            ray.backdrop += slope * background
            squares += error * error
        packet.colours[number, 3] = 0
        errors[index] = squares / 3


@inline
def differentiate_compositing(packet: Packet, found: int, loss: Loss, step_count: int) -> float:
    """Back to front, replace each sample's colour by its gradients. Gives their total size."""
    total, one, two = 0.0, np.float32(1), np.float32(2)
    spread = np.float32(2 * loss.distortion / step_count)
    nearness = np.float32(1 / max(loss.near, 1e-9))
    for number in range(found - 1, -1, -1):
        sample = packet.samples[number]
        ray, step, weight = packet.rays[sample.ray], np.float32(sample.step), sample.weight
        colour = load(packet.sample_colours, number * RGBA, RGBA)
        pull = load(packet.colours, sample.ray * RGBA, RGBA)
        # Σⱼ wⱼ·|k - kⱼ|, from the sums over the whole ray and over its far part.
        apart = step * (one - ray.light - two * ray.behind_weight) + two * ray.behind_steps
        distortion = spread * ray.loss_weight * (apart - ray.steps + weight / np.float32(3))
        slope = simd.total(pull * colour) - ray.backdrop + distortion
        fade = min(one, (sample.t * nearness) ** 2)
        density = fade * sample.depth * (sample.light * slope - ray.behind_slope)
        ray.behind_slope += weight * slope
        ray.behind_weight += weight
        ray.behind_steps += weight * step
        logits = pull * colour * (1.0 - colour) * (weight * fade)
        store(packet.sample_colours, number * RGBA, logits)
        packet.sample_colours[number, 3] = density
        sample.importance = np.sqrt(simd.total(logits * logits) + density * density)
        total += sample.importance
    return total


@inline
def _through_head(field: Field, packet: Packet, tile: Tile, rows: int, codes: np.ndarray) -> None:
    trunk, head, code = field.trunk, field.head, field.codes.shape[1]
    inputs, outputs = head.widths[0], head.widths[-1]
    for row in range(rows):
        sample = read(tile.sources, row)
        fill_head_row(field, packet, packet.samples[sample].ray, row, row)
        at = head.output + row * outputs
        clear_row(head.gradients, at, outputs)
        store(head.gradients, at, load(packet.sample_colours, sample * RGBA, RGBA))
        head.gradients[at + 3] = 0
    forward_tile(head, rows)
    backward_tile(head, rows)
    for row in range(rows):
        source = row * inputs
        target = trunk.output + row * HEAD_FEATURES
        copy(head.gradients, source, trunk.gradients, target, HEAD_FEATURES)
        for offset in range(0, code, LANES):
            at = packet.rays[packet.samples[tile.sources[row]].ray].frame * code + offset
            slope = load(head.gradients, source + CODE_START + offset, LANES)
            store(codes, at, load(codes, at, LANES) + slope)


@inline
def _through_networks(
    field: Field, packet: Packet, tile: Tile, rows: int, results: Results, filled: int
) -> None:
    """The tile is run forward again: that costs less than keeping every sample's activations."""
    trunk, width = field.trunk, packet.encodings.shape[1]
    for row in range(rows):
        copy(packet.encodings, read(tile.sources, row) * width, trunk.values, row * width, width)
    forward_tile(trunk, rows)
    if len(field.head.widths):
        _through_head(field, packet, tile, rows, results.code_gradient)
    else:
        for row in range(rows):
            sample = read(tile.sources, row)
            sh_gradient(field, packet, packet.samples[sample].ray, row, sample)
    for row in range(rows):
        density = read(packet.sample_colours, read(tile.sources, row) * RGBA + 3)
        trunk.gradients[trunk.output + row * trunk.widths[-1]] += density
    backward_tile(trunk, rows)
    capacity = results.points.shape[1]
    for level in range(width // FEATURES):
        for row in range(rows):
            features = load(trunk.gradients, row * width + level * FEATURES, FEATURES)
            store(results.features, (level * capacity + filled + row) * FEATURES, features)


@routine
def backpropagate(
    field: Field,
    packet: Packet,
    found: int,
    total: float,
    share: float,
    tile: Tile,
    results: Results,
    filled: int,
) -> int:
    """Draw samples, and append their table gradients to the `filled` ones. Gives the new count.

    The draw is systematic: a sample is taken whenever the running sum of chances passes a whole
    number. Its random start comes from the low digits of a jitter.
    """
    even = 1.0 if share >= 1 else share * EVEN_SHARE
    for_each = share * (1 - EVEN_SHARE) * found / max(total, 1e-30)
    running = packet.rays[0].jitter * 1024.0 % 1.0
    number, capacity = 0, results.points.shape[1]
    while number < found and filled < capacity:
        rows, room = 0, min(TILE, capacity - filled)
        while number < found and rows < room:
            chance = min(1.0, even + for_each * packet.samples[number].importance)
            running += chance
            taken = running >= 1
            running -= taken
            tile.sources[rows], tile.alphas[rows] = number, chance
            rows += taken
            number += 1
        for row in range(rows):
            at, sample = tile.sources[row] * RGBA, packet.samples[tile.sources[row]]
            reweighted = load(packet.sample_colours, at, RGBA) / tile.alphas[row]
            store(packet.sample_colours, at, reweighted)
            results.points[0, filled + row] = sample.x
            results.points[1, filled + row] = sample.y
            results.points[2, filled + row] = sample.z
        _through_networks(field, packet, tile, rows, results, filled)
        filled += rows
    return filled
