"""The two colour heads of the fast path: a second network, or a basis of directions."""

from typing import Any

import numpy as np

from raykiln.geometry.harmonics import harmonics
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.jit import inline, routine
from raykiln.ops.cpu.maths import exp
from raykiln.ops.cpu.mlp import copy
from raykiln.ops.cpu.packet import BASIS, RGBA, FieldArrays, Packet
from raykiln.ops.cpu.simd import LANES, load, read, store
from raykiln.ops.fused import HEAD_FEATURES, HEAD_TERMS

CODE_START = HEAD_FEATURES + HEAD_TERMS

_harmonics = inline(harmonics)


@inline
def _set_gaussians(ray: Any, terms: int, lobes: np.ndarray, basis: np.ndarray) -> None:
    for at in range(0, terms, LANES):
        cosine = load(lobes, BASIS + at, LANES) * ray.dx
        cosine += load(lobes, 2 * BASIS + at, LANES) * ray.dy
        cosine += load(lobes, 3 * BASIS + at, LANES) * ray.dz
        store(basis, at, exp(load(lobes, at, LANES) * (cosine - 1.0)))
    for term in range(terms, BASIS):
        basis[term] = 0


@routine
def set_basis(ray: Any, terms: int, lobes: np.ndarray, basis: np.ndarray) -> None:
    if len(lobes):
        _set_gaussians(ray, terms, lobes, basis)
        return
    values = _harmonics(np.float64(ray.dx), np.float64(ray.dy), np.float64(ray.dz))
    for term in range(len(values)):
        basis[term] = values[term] if term < terms else 0.0


@inline
def fill_head_row(field: FieldArrays, packet: Packet, ray: int, trunk_row: int, row: int) -> None:
    """The colour network's input: the trunk's features, the ray's direction, its frame's code."""
    trunk = field.trunk
    head = field.head
    code_width = field.codes.shape[1]
    at = row * (CODE_START + code_width)
    copy(trunk.values, trunk.output + trunk_row * HEAD_FEATURES, head.values, at, HEAD_FEATURES)
    copy(packet.basis, ray * BASIS, head.values, at + HEAD_FEATURES, HEAD_TERMS)
    copy(field.codes, packet.rays[ray].frame * code_width, head.values, at + CODE_START, code_width)


@inline
def sh_logits(field: FieldArrays, packet: Packet, ray: int, trunk_row: int, sample: int) -> None:
    """Loads run on into the next channel's coefficients, where the basis is zero."""
    trunk = field.trunk
    start = trunk.output + trunk_row * trunk.widths[-1] + 1
    for channel in range(3):
        at = start + channel * field.terms
        sums = load(trunk.values, at, LANES) * load(packet.basis, ray * BASIS, LANES)
        if field.terms > LANES:
            basis = load(packet.basis, ray * BASIS + LANES, LANES)
            sums += load(trunk.values, at + LANES, LANES) * basis
        packet.sample_colours[sample, channel] = simd.total(sums)
    packet.sample_colours[sample, 3] = 0


@inline
def clear_row(block: np.ndarray, start: int, width: int) -> None:
    for at in range(start, start + width, LANES):
        store(block, at, simd.broadcast(0.0, LANES))


@inline
def sh_gradient(field: FieldArrays, packet: Packet, ray: int, row: int, sample: int) -> None:
    """Rows are filled in rising order, since stores run on, with zeros, into what follows."""
    trunk = field.trunk
    start = trunk.output + row * trunk.widths[-1]
    clear_row(trunk.gradients, start, trunk.widths[-1])
    for channel in range(3):
        gradient = read(packet.sample_colours, sample * RGBA + channel)
        for term in range(0, field.terms, LANES):
            basis = load(packet.basis, ray * BASIS + term, LANES)
            store(trunk.gradients, start + 1 + channel * field.terms + term, basis * gradient)
