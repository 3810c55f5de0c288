"""antimatter15's .splat: 32 bytes a splat, with no header and no view-dependent colour."""

import numpy as np

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.splats.formats import packing
from raykiln.splats.formats.contents import (
    Contents,
    UnreadableError,
    require_count,
    splats_from_arrays,
)
from raykiln.splats.rounding import Rounding

_ROW = np.dtype(
    [
        ("mean", "<f4", 3),
        ("scale", "<f4", 3),
        ("colour", "u1", 3),
        ("opacity", "u1"),
        ("rotation", "u1", 4),
    ]
)


def decode_dot_splat(data: bytes) -> Contents:
    if len(data) % _ROW.itemsize:
        raise UnreadableError(
            f"is cut short, or is not a .splat file: its {len(data):,} bytes "
            f"are no whole number of {_ROW.itemsize}-byte splats"
        )
    require_count(len(data) // _ROW.itemsize)
    rows = np.frombuffer(data, _ROW)
    rotations = rows["rotation"] / np.float32(128) - 1
    # With no header to go by, this is the one sign that the bytes are splats at all.
    if np.mean(np.abs(np.linalg.norm(rotations, axis=1) - 1) < 0.05) < 0.5:
        raise UnreadableError("is not a .splat file: its rotations are not unit quaternions")
    splats = splats_from_arrays(
        means=rows["mean"],
        log_scales=np.log(np.abs(rows["scale"])),
        rotations=rotations,
        opacity_logits=packing.opacity_logits_of(rows["opacity"]),
        sh_dc=(rows["colour"] / 255 - 0.5) / CONSTANT_TERM,
    )
    return Contents(splats)


def encode_dot_splat(contents: Contents, rounding: Rounding) -> bytes:
    """The most important splats come first, since viewers draw the file while it downloads."""
    splats = contents.splats.select(rounding.importance.argsort(descending=True, stable=True))
    sh_dc = rounding.refit_sh(splats.sh, 0 * splats.sh[:, 1:])[:, 0]
    rows = np.empty(len(splats), _ROW)
    rows["mean"] = splats.means.numpy()
    rows["scale"] = splats.log_scales.exp().numpy()
    rows["colour"] = packing.to_bytes(255 * (0.5 + CONSTANT_TERM * sh_dc.numpy()))
    rows["opacity"] = packing.opacity_bytes(splats.opacity_logits)
    rows["rotation"] = packing.to_bytes(128 * splats.rotations.numpy() + 128)
    return rows.tobytes()
