"""PlayCanvas's compressed PLY: 16 bytes a splat, as fractions of the range of a chunk of 256."""

import numpy as np
import torch

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.splats.formats import packing
from raykiln.splats.formats.contents import Contents, UnreadableError, splats_from_arrays
from raykiln.splats.formats.ply import numbered, read_sh_rest, sh_rest_columns
from raykiln.splats.formats.ply_tables import Ply, encode_tables
from raykiln.splats.rounding import Rounding

_CHUNK = 256
_WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_VECTOR_BITS = 11, 10, 11
_ROTATION_BITS = 2, 10, 10, 10
_COLOUR_BITS = 8, 8, 8, 8
_SH_RANGE = 8
"""A byte spans the coefficients from -4 to 4."""


def _range_names(*names: str) -> list[str]:
    return [f"{end}_{name}" for end in ("min", "max") for name in names]


_POSITION_RANGE = _range_names("x", "y", "z")
_SCALE_RANGE = _range_names("scale_x", "scale_y", "scale_z")
_COLOUR_RANGE = _range_names("r", "g", "b")


def is_compressed(ply: Ply) -> bool:
    return _WORDS[0] in ply.properties("vertex")


def decode_compressed_ply(ply: Ply) -> Contents:
    position, rotation, scale, colour = ply.columns("vertex", _WORDS).astype(np.uint32).T
    count = len(position)

    def within(range_names: list[str], fields: np.ndarray, bits: tuple[int, ...]) -> np.ndarray:
        ranges = np.repeat(ply.columns("chunk", range_names)[: count // _CHUNK + 1], _CHUNK, 0)
        if len(ranges) < count:
            raise UnreadableError(f"has too few chunks for its {count:,} splats")
        low, high = np.hsplit(ranges[:count], 2)
        return low + (high - low) * (fields / packing.largest_values(bits))

    rgba = packing.unpack_fields(colour, _COLOUR_BITS)
    rgb = rgba[:, :3] / 255
    if _COLOUR_RANGE[0] in ply.properties("chunk"):  # older files have no range of colours
        rgb = within(_COLOUR_RANGE, rgba[:, :3], _COLOUR_BITS[:3])
    turns = packing.unpack_fields(rotation, _ROTATION_BITS)
    sh_rest = read_sh_rest(ply, "sh")
    if sh_rest is not None:
        if len(sh_rest) != count:
            raise UnreadableError(f"has harmonics for {len(sh_rest):,} of its {count:,} splats")
        sh_rest = ((sh_rest + np.float32(0.5)) / 256 - 0.5) * _SH_RANGE
    splats = splats_from_arrays(
        means=within(_POSITION_RANGE, packing.unpack_fields(position, _VECTOR_BITS), _VECTOR_BITS),
        log_scales=within(_SCALE_RANGE, packing.unpack_fields(scale, _VECTOR_BITS), _VECTOR_BITS),
        rotations=packing.from_smallest_three(turns[:, 0], turns[:, 1:] / 511.5 - 1),
        opacity_logits=packing.opacity_logits_of(rgba[:, 3]),
        sh_dc=(rgb - 0.5) / CONSTANT_TERM,
        sh_rest=sh_rest,
        antialiased=ply.antialiased,
    )
    return Contents(splats, ply.record)


def encode_compressed_ply(contents: Contents, rounding: Rounding) -> bytes:
    order = packing.morton_order(contents.splats.means.numpy())
    splats = contents.splats.select(torch.from_numpy(order))
    position_ranges, positions = _chunked(splats.means.numpy(), _VECTOR_BITS)
    scale_ranges, scales = _chunked(splats.log_scales.numpy(), _VECTOR_BITS)
    colour_ranges, rgb = _chunked(0.5 + CONSTANT_TERM * splats.sh[:, 0].numpy(), _COLOUR_BITS[:3])
    rgba = np.column_stack([rgb, packing.opacity_bytes(splats.opacity_logits)])
    largest, others = packing.smallest_three(splats.rotations.numpy())
    turns = np.column_stack([largest, np.rint(511.5 * (others + 1))])
    words = [
        packing.pack_fields(positions, _VECTOR_BITS),
        packing.pack_fields(turns, _ROTATION_BITS),
        packing.pack_fields(scales, _VECTOR_BITS),
        packing.pack_fields(rgba, _COLOUR_BITS),
    ]
    ranges = np.hstack([position_ranges, scale_ranges, colour_ranges])
    tables = {
        "chunk": (_POSITION_RANGE + _SCALE_RANGE + _COLOUR_RANGE, ranges),
        "vertex": (_WORDS, np.column_stack(words)),
    }
    if splats.sh_degree:
        levels = packing.to_bytes(np.floor((sh_rest_columns(splats) / _SH_RANGE + 0.5) * 256))
        tables["sh"] = numbered("f_rest", levels.shape[1]), levels
    return encode_tables(contents, tables)


def _chunked(values: np.ndarray, bits: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each chunk's least and greatest values (chunks, 6), and the values' levels between them."""
    starts = np.arange(0, len(values), _CHUNK)
    low = np.minimum.reduceat(values, starts)
    high = np.maximum.reduceat(values, starts)
    chunk = np.arange(len(values)) // _CHUNK
    fractions = packing.fractions_of(values, low[chunk], high[chunk])
    return np.hstack([low, high]), np.rint(fractions * packing.largest_values(bits))
