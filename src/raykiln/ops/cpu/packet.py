"""One thread's working memory on the fast path: a packet of rays, and their samples."""

from typing import NamedTuple

import numpy as np
import torch

from raykiln.ops.cpu.hashgrid import TILE, Corners, new_corners
from raykiln.ops.cpu.jit import array
from raykiln.ops.cpu.march import MARCHER_FIELDS
from raykiln.ops.cpu.mlp import Network, new_network
from raykiln.ops.fused import FusedField
from raykiln.ops.march import MAX_STEPS

PACKET = TILE // 2
"""Rays that advance together. Two samples from each fill a tile."""
RGBA = 4
BASIS = 32
"""Room for a ray's 25 spherical harmonics, in whole vectors."""


def _record(*fields: tuple[str, type], floats: str) -> np.dtype:
    return np.dtype([*fields, *((name, np.float32) for name in floats.split())], align=True)


_RAY = _record(
    *MARCHER_FIELDS,
    ("frame", np.int32),
    # `light` is the transmittance so far; `distance` and `steps` are sums of weight × t and × k.
    # The `behind` fields are sums over the samples that the backward pass has left behind it.
    floats="light distance steps loss_weight backdrop behind_weight behind_steps behind_slope",
)
_SAMPLE = _record(
    ("ray", np.int32),
    ("step", np.int32),
    # `depth` is optical; `light` is what passes the sample.
    floats="x y z t depth weight light importance",
)


class Field(NamedTuple):
    rows: np.ndarray
    table: np.ndarray
    trunk: Network
    head: Network
    """Has no layers for an SH head."""
    terms: int
    codes: np.ndarray
    density_scale: np.float32


class Tile(NamedTuple):
    """The samples that are passing through the networks, one a row."""

    points: np.ndarray
    """(3, TILE)"""
    rays: np.ndarray
    steps: np.ndarray
    t: np.ndarray
    lengths: np.ndarray
    depths: np.ndarray
    alphas: np.ndarray
    sources: np.ndarray
    """Forward: the trunk's row for each row of the head. Backward: the sample in each row."""
    corners: Corners


class Packet(NamedTuple):
    rays: np.ndarray
    live: np.ndarray
    basis: np.ndarray
    """(PACKET, BASIS), zero past the field's terms."""
    colours: np.ndarray
    """(PACKET, RGBA): gathered on the way forward; the loss's slope on the way back."""
    samples: np.ndarray
    """In the order found, so that each ray's are front to back."""
    sample_colours: np.ndarray
    """(samples, RGBA): colours; on the way back, gradients of the logits and log-density."""
    encodings: np.ndarray


def field_arrays(field: FusedField, codes: torch.Tensor) -> Field:
    return Field(
        array(field.layout.rows),
        array(field.table),
        new_network(field.trunk, field.trunk_widths),
        new_network(field.head, field.head_widths),
        field.terms,
        array(codes),
        np.float32(field.density_scale),
    )


def new_tile() -> Tile:
    rays, steps, sources = np.zeros((3, TILE), np.int32)
    t, lengths, depths, alphas = array(torch.zeros(4, TILE))
    points = array(torch.zeros(3, TILE))
    return Tile(points, rays, steps, t, lengths, depths, alphas, sources, new_corners())


def new_packet(width: int) -> Packet:
    """Has room for every step of every ray. The pages that are never used cost nothing."""
    most = PACKET * MAX_STEPS
    return Packet(
        np.zeros(PACKET, _RAY),
        np.zeros(PACKET, np.int32),
        array(torch.zeros(PACKET, BASIS)),
        array(torch.zeros(PACKET, RGBA)),
        np.empty(most, _SAMPLE),
        array(torch.empty(most, RGBA)),
        array(torch.empty(most, width)),
    )
