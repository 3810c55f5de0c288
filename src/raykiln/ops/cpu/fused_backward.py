"""The fast path's backward pass over one packet of rays.

Compositing is differentiated for every sample, which is cheap. That shows which samples matter:
most of the gradient comes from a few, and only a draw of them goes back through the networks.

The distortion loss is that of Barron et al., "Mip-NeRF 360" (2022), summed in linear time. The
scaling of near samples' gradients is from Philip and Deschaintre, "Floaters No More" (2023).
"""

from typing import NamedTuple

import numpy as np

from raykiln.ops.cpu import simd
from raykiln.ops.cpu.fused_footprints import weigh_row
from raykiln.ops.cpu.fused_rays import RayGradients, add_to_rays
from raykiln.ops.cpu.hashgrid import CHUNK
from raykiln.ops.cpu.heads import CODE_START, clear_row, fill_head_row, sh_gradient
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.mlp import backward_chunk, copy, forward_chunk
from raykiln.ops.cpu.packet import RGBA, Chunk, FieldArrays, Packet, Worker
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.ops.fused import BY_LOG_GAIN, HEAD_FEATURES, UNIFORM_FRACTION, Loss
from raykiln.ops.hashgrid import FEATURES

_BY_LOG_GAIN = BY_LOG_GAIN.start


class Targets(NamedTuple):
    frames: np.ndarray
    footprints: np.ndarray
    colours: np.ndarray
    backgrounds: np.ndarray
    weights: np.ndarray


class PartGradients(NamedTuple):
    """Where one part of a batch leaves the gradients of the hash table and of the codes."""

    points: np.ndarray
    features: np.ndarray
    codes: np.ndarray


@inline
def differentiate_loss(
    packet: Packet,
    targets: Targets,
    first: int,
    count: int,
    huber: float,
    errors: np.ndarray,
    by_ray: np.ndarray,
) -> None:
    """Replace each ray's colour by its gradient under the Huber loss, and note its error."""
    for number in range(count):
        ray = packet.rays[number]
        index = first + number
        ray.loss_weight = targets.weights[index]
        ray.background_gradient = ray.behind_weight = ray.behind_steps = ray.behind_gradient = 0
        squares = 0.0
        for channel in range(3):
            background = targets.backgrounds[index, channel]
            seen = packet.colours[number, channel] + ray.transmittance * background
            error = seen - targets.colours[index, channel]
            gradient = ray.loss_weight * min(max(error, -huber), huber)
            by_ray[index, _BY_LOG_GAIN + channel] = gradient * packet.colours[number, channel]
            packet.colours[number, channel] = gradient
            ray.background_gradient += gradient * background
            squares += error * error
        packet.colours[number, 3] = 0
        errors[index] = squares / 3


@inline
def differentiate_compositing(packet: Packet, found: int, loss: Loss, march_steps: int) -> float:
    """Back to front, replace each sample's colour by its gradients. Gives their total size."""
    one = np.float32(1)
    two = np.float32(2)
    distortion_scale = np.float32(2 * loss.distortion / march_steps)
    inverse_near = np.float32(1 / max(loss.near, 1e-9))
    total_importance = 0.0
    for number in range(found - 1, -1, -1):
        sample = packet.samples[number]
        ray = packet.rays[sample.ray]
        k = np.float32(sample.march_step)
        weight = sample.weight
        colour = load(packet.sample_colours, number * RGBA, RGBA)
        pixel_gradient = load(packet.colours, sample.ray * RGBA, RGBA)

        # The distortion loss needs Σⱼ wⱼ·|k - kⱼ|: from sums over the whole ray and its far part.
        apart = k * (one - ray.transmittance - two * ray.behind_weight) + two * ray.behind_steps
        spread = apart - ray.weighted_steps + weight / np.float32(3)
        distortion = distortion_scale * ray.loss_weight * spread
        weight_gradient = simd.total(pixel_gradient * colour) - ray.background_gradient + distortion

        near_scale = min(one, (sample.t * inverse_near) ** 2)
        optical_depth_gradient = sample.transmittance * weight_gradient - ray.behind_gradient
        log_density_gradient = near_scale * sample.optical_depth * optical_depth_gradient
        ray.behind_gradient += weight * weight_gradient
        ray.behind_weight += weight
        ray.behind_steps += weight * k

        logit_gradient = pixel_gradient * colour * (1.0 - colour) * (weight * near_scale)
        store(packet.sample_colours, number * RGBA, logit_gradient)
        packet.sample_colours[number, 3] = log_density_gradient
        sample.importance = np.sqrt(
            simd.total(logit_gradient * logit_gradient)
            + log_density_gradient * log_density_gradient
        )
        total_importance += sample.importance
    return total_importance


@inline
def _through_head(
    field: FieldArrays, packet: Packet, chunk: Chunk, rows: int, codes: np.ndarray
) -> None:
    trunk = field.trunk
    head = field.head
    code_width = field.codes.shape[1]
    inputs = head.widths[0]
    outputs = head.widths[-1]
    for row in range(rows):
        sample = read(chunk.sources, row)
        fill_head_row(field, packet, packet.samples[sample].ray, row, row)
        at = head.output + row * outputs
        clear_row(head.gradients, at, outputs)
        store(head.gradients, at, load(packet.sample_colours, sample * RGBA, RGBA))
        head.gradients[at + 3] = 0
    forward_chunk(head, rows)
    backward_chunk(head, rows)
    for row in range(rows):
        source = row * inputs
        target = trunk.output + row * HEAD_FEATURES
        copy(head.gradients, source, trunk.gradients, target, HEAD_FEATURES)
        for offset in range(0, code_width, LANES):
            at = packet.rays[packet.samples[chunk.sources[row]].ray].frame * code_width + offset
            gradient = load(head.gradients, source + CODE_START + offset, LANES)
            store(codes, at, load(codes, at, LANES) + gradient)


@inline
def _through_networks(
    worker: Worker, rows: int, shell: float, out: PartGradients, filled: int
) -> None:
    """The chunk is run forward again: that costs less than keeping every sample's activations."""
    field, packet, chunk = worker
    trunk = field.trunk
    width = packet.encodings.shape[1]
    for row in range(rows):
        copy(packet.encodings, read(chunk.sources, row) * width, trunk.values, row * width, width)
    forward_chunk(trunk, rows)
    if len(field.head.widths):
        _through_head(field, packet, chunk, rows, out.codes)
    else:
        for row in range(rows):
            sample = read(chunk.sources, row)
            sh_gradient(field, packet, packet.samples[sample].ray, row, sample)
    for row in range(rows):
        gradient = read(packet.sample_colours, read(chunk.sources, row) * RGBA + 3)
        trunk.gradients[trunk.output + row * trunk.widths[-1]] += gradient
    backward_chunk(trunk, rows)
    for row in range(rows if field.widest_footprint else 0):
        drawn = packet.samples[read(chunk.sources, row)]
        weigh_row(field, packet.rays[drawn.ray], drawn.t, shell, trunk.gradients, row)
    capacity = out.points.shape[1]
    for level in range(width // FEATURES):
        for row in range(rows):
            features = load(trunk.gradients, row * width + level * FEATURES, FEATURES)
            store(out.features, (level * capacity + filled + row) * FEATURES, features)


@routine
def backpropagate(
    worker: Worker,
    found: int,
    total_importance: float,
    fraction: float,
    out: PartGradients,
    filled: int,
    first: int,
    by_ray: RayGradients,
) -> int:
    """Draw `fraction` of the samples, and append their table gradients to the `filled` ones.

    Gives the new count. The draw is systematic: a sample is taken whenever the running sum of
    chances passes a whole number. Its random start comes from the low digits of a jitter.
    """
    _, packet, chunk = worker
    uniform_chance = 1.0 if fraction >= 1 else fraction * UNIFORM_FRACTION
    chance_per_importance = fraction * (1 - UNIFORM_FRACTION) * found / max(total_importance, 1e-30)
    running = packet.rays[0].jitter * 1024.0 % 1.0
    number = 0
    capacity = out.points.shape[1]
    while number < found and filled < capacity:
        rows = 0
        room = min(CHUNK, capacity - filled)
        while number < found and rows < room:
            chance = min(
                1.0, uniform_chance + chance_per_importance * packet.samples[number].importance
            )
            running += chance
            taken = running >= 1
            running -= taken
            chunk.sources[rows] = number
            chunk.chances[rows] = chance
            rows += taken
            number += 1
        for row in range(rows):
            at = chunk.sources[row] * RGBA
            sample = packet.samples[chunk.sources[row]]
            reweighted = load(packet.sample_colours, at, RGBA) / chunk.chances[row]
            store(packet.sample_colours, at, reweighted)
            out.points[0, filled + row] = sample.x
            out.points[1, filled + row] = sample.y
            out.points[2, filled + row] = sample.z
        _through_networks(worker, rows, by_ray.shell, out, filled)
        if by_ray.levels:
            add_to_rays(worker, rows, first, by_ray)
        filled += rows
    return filled
