"""One thread's working memory on the fast path: a packet of rays, and their samples."""

from typing import NamedTuple

import numpy as np
import torch

from raykiln.ops.cpu.hashgrid import CHUNK, PAIR, Corners, new_corners
from raykiln.ops.cpu.jit import array
from raykiln.ops.cpu.march import MARCHER_FIELDS
from raykiln.ops.cpu.mlp import Network, new_network
from raykiln.ops.footprints import fade_widths
from raykiln.ops.fused import FusedField
from raykiln.ops.march import MAX_STEPS

PACKET = CHUNK // 2
"""Rays that advance together. Two samples from each fill a chunk."""
RGBA = 4
BASIS = 32
"""Room for a ray's 25 spherical harmonics, in whole vectors."""

_RAY = np.dtype(
    [
        *MARCHER_FIELDS,
        ("frame", np.int32),  # the row of its appearance code
        ("footprint", np.float32),
        ("transmittance", np.float32),  # so far
        ("distance", np.float32),  # Σ weight · t
        ("weighted_steps", np.float32),  # Σ weight · march step, for the distortion loss
        ("loss_weight", np.float32),
        ("background_gradient", np.float32),  # of the transmittance that is left at the end
        # The backward pass goes back to front, and sums these over the samples behind it.
        ("behind_weight", np.float32),  # Σ weight
        ("behind_steps", np.float32),  # Σ weight · march step
        ("behind_gradient", np.float32),  # Σ weight · the weight's gradient
    ],
    align=True,
)
_SAMPLE = np.dtype(
    [
        ("ray", np.int32),
        ("march_step", np.int32),
        *((axis, np.float32) for axis in "xyz"),  # in the unit cube
        ("t", np.float32),
        ("optical_depth", np.float32),  # density × length
        ("weight", np.float32),
        ("transmittance", np.float32),  # just past the sample
        ("importance", np.float32),  # the size of its gradients
    ],
    align=True,
)


class FieldArrays(NamedTuple):
    """A FusedField, for kernels."""

    levels: np.ndarray
    """`GridLayout.rows`"""
    table: np.ndarray
    trunk: Network
    head: Network
    """Has no layers for an SH head."""
    terms: int
    lobes: np.ndarray
    """(4, BASIS): the spherical Gaussians, each a column; or (0, BASIS) for harmonics."""
    codes: np.ndarray
    density_scale: np.float32
    widest_footprint: np.float32
    fade_widths: np.ndarray


class Chunk(NamedTuple):
    """The samples that are passing through the networks, one a row."""

    points: np.ndarray
    """(3, CHUNK)"""
    rays: np.ndarray
    march_steps: np.ndarray
    t: np.ndarray
    lengths: np.ndarray
    optical_depths: np.ndarray
    alphas: np.ndarray
    chances: np.ndarray
    """Backward: the probability with which each sample was drawn."""
    sources: np.ndarray
    """Forward: the trunk's row for each row of the head. Backward: the sample in each row."""
    corners: Corners
    by_point: np.ndarray
    """Backward: what `differentiate_points` gives."""


class Packet(NamedTuple):
    rays: np.ndarray
    live: np.ndarray
    """The numbers of the rays that are still marching."""
    basis: np.ndarray
    """(PACKET, BASIS), zero past the field's terms."""
    colours: np.ndarray
    """(PACKET, RGBA): gathered on the way forward; their gradients on the way back."""
    samples: np.ndarray
    """In the order found, so that each ray's are front to back."""
    sample_colours: np.ndarray
    """(samples, RGBA): colours; on the way back, gradients of the logits and log-density."""
    encodings: np.ndarray
    """(samples, width): the hash grid's features, kept for the backward pass."""


class Worker(NamedTuple):
    field: FieldArrays
    packet: Packet
    chunk: Chunk


def new_worker(field: FusedField, codes: torch.Tensor) -> Worker:
    arrays = FieldArrays(
        levels=array(field.layout.rows),
        table=array(field.table),
        trunk=new_network(field.trunk, field.trunk_widths),
        head=new_network(field.head, field.head_widths),
        terms=field.terms,
        lobes=_lobe_columns(field.lobes),
        codes=array(codes),
        density_scale=np.float32(field.density_scale),
        widest_footprint=np.float32(field.widest_footprint),
        fade_widths=array(fade_widths(field.layout, field.table.device)),
    )
    return Worker(arrays, _new_packet(field.layout.width), _new_chunk())


def _lobe_columns(lobes: torch.Tensor | None) -> np.ndarray:
    columns = np.zeros((0 if lobes is None else 4, BASIS), np.float32)
    if lobes is not None:
        columns[:, : len(lobes)] = array(lobes).T
    return columns


def _aligned_zeros(*shape: int) -> np.ndarray:
    """PyTorch starts its arrays on a cache line, which NumPy does not."""
    return array(torch.zeros(shape))


def _new_chunk() -> Chunk:
    return Chunk(
        points=_aligned_zeros(3, CHUNK),
        rays=np.zeros(CHUNK, np.int32),
        march_steps=np.zeros(CHUNK, np.int32),
        t=_aligned_zeros(CHUNK),
        lengths=_aligned_zeros(CHUNK),
        optical_depths=_aligned_zeros(CHUNK),
        alphas=_aligned_zeros(CHUNK),
        chances=_aligned_zeros(CHUNK),
        sources=np.zeros(CHUNK, np.int32),
        corners=new_corners(),
        by_point=_aligned_zeros(CHUNK, 3, PAIR),
    )


def _new_packet(encoding_width: int) -> Packet:
    """Has room for every march step of every ray. The pages that are never used cost nothing."""
    most_samples = PACKET * MAX_STEPS
    return Packet(
        rays=np.zeros(PACKET, _RAY),
        live=np.zeros(PACKET, np.int32),
        basis=_aligned_zeros(PACKET, BASIS),
        colours=_aligned_zeros(PACKET, RGBA),
        samples=np.empty(most_samples, _SAMPLE),
        sample_colours=array(torch.empty(most_samples, RGBA)),
        encodings=array(torch.empty(most_samples, encoding_width)),
    )
