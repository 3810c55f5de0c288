"""Niantic's SPZ: arrays of bytes, in one gzip stream (versions 1 to 3) or in several of zstd (4).

Version 3 is written, since the most programs read it.
"""

import gzip
import math
import struct
import zlib
from typing import NamedTuple

import numpy as np
import torch
import zstandard
from torch import Tensor

from raykiln.splats.formats import packing
from raykiln.splats.formats.contents import (
    Contents,
    UnreadableError,
    require_bytes,
    require_count,
    splats_from_arrays,
)
from raykiln.splats.gaussians import Splats
from raykiln.splats.rounding import Rounding

MAGIC = b"NGSP"
GZIP_MAGIC = b"\x1f\x8b"
_HEADER = struct.Struct("<4sIIBBBB")
_ANTIALIASED = 1
_COLOUR_SCALE = 0.15
_ROTATION_BITS = 2, 1, 9, 1, 9, 1, 9
"""Which component is the largest, then a sign and a size for each of the others."""
_POSITION_LIMIT = 2**23 - 1
_GZIP_WITH_COMMENT = GZIP_MAGIC + b"\x08\x10\0\0\0\0\0\xff"
"""A gzip header whose only extra is a comment, which holds our record and which readers skip."""
_RECORD = b"raykiln "


class _Header(NamedTuple):
    magic: bytes
    version: int
    splats: int
    sh_degree: int
    fraction_bits: int
    flags: int
    streams: int

    def array_sizes(self) -> list[int]:
        """Of the positions, opacities, colours, scales, rotations and harmonics."""
        position = 6 if self.version == 1 else 9
        rotation = 3 if self.version < 3 else 4
        sh_rest = 3 * ((self.sh_degree + 1) ** 2 - 1)
        return [self.splats * size for size in (position, 1, 3, 3, rotation, sh_rest)]


def decode_spz(data: bytes) -> Contents:
    try:
        if data.startswith(MAGIC):
            header = _read_header(data)
            return Contents(_unpack(header, _zstd_arrays(data, header)), up=(0.0, 1.0, 0.0))
        stream = zlib.decompressobj(wbits=31)
        header = _read_header(stream.decompress(data, _HEADER.size))
        sizes = header.array_sizes()
        # The output grows as the data comes, so a false count takes no memory.
        body = stream.decompress(stream.unconsumed_tail, sum(sizes) + 1)
    except (zlib.error, zstandard.ZstdError) as error:
        raise UnreadableError(f"is a damaged SPZ file ({error})") from error
    require_bytes(header.splats, sum(sizes), len(body))
    arrays = np.split(np.frombuffer(body, np.uint8, sum(sizes)), np.cumsum(sizes)[:-1])
    record = None
    if data.startswith(_GZIP_WITH_COMMENT + _RECORD):
        record = data[len(_GZIP_WITH_COMMENT + _RECORD) :].partition(b"\0")[0].decode("latin-1")
    return Contents(_unpack(header, arrays), record, up=(0.0, 1.0, 0.0))


def _read_header(data: bytes) -> _Header:
    if len(data) < _HEADER.size:
        raise UnreadableError("is cut short within its SPZ header")
    header = _Header(*_HEADER.unpack_from(data))
    if header.magic != MAGIC:
        raise UnreadableError("is a gzip archive of something else, not an SPZ file")
    if not 1 <= header.version <= 4:
        raise UnreadableError(f"is SPZ version {header.version}, and versions 1 to 4 are read")
    if header.sh_degree > 4 or header.fraction_bits > 24:
        raise UnreadableError("has a damaged SPZ header")
    require_count(header.splats)
    return header


def _zstd_arrays(data: bytes, header: _Header) -> list[np.ndarray]:
    sizes = [size for size in header.array_sizes() if size]
    table_start = int.from_bytes(data[_HEADER.size : _HEADER.size + 4], "little")
    start = table_start + 16 * len(sizes)
    if len(data) < start:
        raise UnreadableError("is cut short within its SPZ header")
    packed_sizes, stated = np.frombuffer(data, "<u8", 2 * len(sizes), table_start).reshape(-1, 2).T
    if header.streams != len(sizes) or stated.tolist() != sizes:
        raise UnreadableError(f"is damaged: its streams do not hold {header.splats:,} splats")
    require_bytes(header.splats, start + sum(packed_sizes.tolist()), len(data))
    arrays = []
    for packed_size, size in zip(packed_sizes.tolist(), sizes, strict=True):
        array = bytearray()
        for piece in zstandard.ZstdDecompressor().read_to_iter(data[start : start + packed_size]):
            array += piece
            if len(array) > size:
                break
        if len(array) != size:
            raise UnreadableError(f"is damaged: its streams do not hold {header.splats:,} splats")
        arrays.append(np.frombuffer(array, np.uint8))
        start += packed_size
    return arrays


def _unpack(header: _Header, arrays: list[np.ndarray]) -> Splats:
    positions, opacities, colours, scales, rotations = arrays[:5]
    if header.version == 1:
        means = positions.view("<f2")
    else:
        widened = np.pad(positions.reshape(-1, 3), ((0, 0), (1, 0)))
        means = (widened.view("<i4") >> 8) / 2**header.fraction_bits
    if header.version < 3:
        xyz = rotations.reshape(-1, 3) / 127.5 - 1
        xyzw = np.hstack([xyz, packing.missing_component(xyz)])
    else:
        fields = packing.unpack_fields(rotations.view("<u4"), _ROTATION_BITS)
        others = np.where(fields[:, 1::2], -1, 1) * fields[:, 2::2] / 511
        xyzw = packing.from_smallest_three(fields[:, 0], others)
    sh_rest = None
    if header.sh_degree:
        sh_rest = arrays[5].reshape(header.splats, -1, 3) / np.float32(128) - 1
    return splats_from_arrays(
        means=means.reshape(-1, 3),
        log_scales=scales.reshape(-1, 3) / 16 - 10,
        rotations=np.roll(xyzw, 1, axis=1),
        opacity_logits=packing.opacity_logits_of(opacities),
        sh_dc=(colours.reshape(-1, 3) / 255 - 0.5) / _COLOUR_SCALE,
        sh_rest=sh_rest,
        antialiased=bool(header.flags & _ANTIALIASED),
    )


def holds_sizes(splats: Splats) -> bool:
    """Whether the largest splat fits the range of sizes, and the usual one has room to be thin."""
    longest = splats.log_scales.amax(1)
    return bool(longest.max() <= 255 / 16 - 10 and longest.median() >= 2 - 10)


def encode_spz(contents: Contents, rounding: Rounding) -> bytes:
    order = torch.from_numpy(packing.morton_order(contents.splats.means.numpy()))
    splats = contents.splats.select(order)
    rounding = rounding.select(order)
    fraction_bits = _fraction_bits(splats, rounding)
    fixed = np.rint(splats.means.double().numpy() * 2**fraction_bits)
    positions = fixed.clip(-_POSITION_LIMIT, _POSITION_LIMIT).astype("<i4").reshape(-1, 1)
    largest, others = packing.smallest_three(splats.rotations.roll(-1, 1).numpy())
    signs_and_sizes = np.stack([others < 0, np.rint(511 * np.abs(others))], axis=2).reshape(-1, 6)
    sh_levels = _sh_levels(splats.sh[:, 1:], rounding)
    sh_dc = rounding.refit_sh(splats.sh, sh_levels / 128)[:, 0]
    arrays = [
        positions.view(np.uint8)[:, :3],
        packing.opacity_bytes(splats.opacity_logits),
        packing.to_bytes(255 * (_COLOUR_SCALE * sh_dc.numpy() + 0.5)),
        packing.to_bytes(16 * (splats.log_scales.numpy() + 10)),
        packing.pack_fields(np.column_stack([largest, signs_and_sizes]), _ROTATION_BITS),
        packing.to_bytes(sh_levels.numpy() + 128),
    ]
    flags = _ANTIALIASED if splats.antialiased else 0
    header = _HEADER.pack(MAGIC, 3, len(splats), splats.sh_degree, fraction_bits, flags, 0)
    packed = gzip.compress(b"".join([header, *(array.tobytes() for array in arrays)]), 6, mtime=0)
    if contents.record is None:
        return packed
    comment = _RECORD + contents.record.encode("ascii") + b"\0"
    return _GZIP_WITH_COMMENT + comment + packed[len(_GZIP_WITH_COMMENT) :]


def _fraction_bits(splats: Splats, rounding: Rounding) -> int:
    """As many as the splats' sizes call for, and as leave room for the farthest splat."""
    wanted = math.ceil(-math.log2(rounding.position_step(splats.log_scales.exp())))
    room = math.floor(math.log2(_POSITION_LIMIT / max(float(splats.means.abs().max()), 1)))
    return max(min(wanted, room), 1)


def _sh_levels(sh_rest: Tensor, rounding: Rounding) -> Tensor:
    """Whole 128ths. Less important splats keep to multiples of a power of two, which pack well."""
    steps = 2 * rounding.coarseness * rounding.relative_importance().rsqrt()
    steps = steps.clamp(1, 8 * rounding.coarseness**2).log2().round().exp2()[:, None, None]
    return ((128 * sh_rest / steps).round() * steps).clamp(-128, 127)
