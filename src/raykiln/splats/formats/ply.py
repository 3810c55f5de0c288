"""The PLY of 3D Gaussian Splatting (Kerbl et al. 2023): every parameter as a float."""

import math

import numpy as np
from scipy.special import expit, logit

from raykiln.splats.formats.contents import Contents, UnreadableError, splats_from_arrays
from raykiln.splats.formats.ply_tables import Ply, encode_tables
from raykiln.splats.gaussians import Splats
from raykiln.splats.rounding import Rounding

_FLAT = math.log(1e-3)
"""A 2D Gaussian is given a thickness of a thousandth of its width."""


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{number}" for number in range(count)]


def read_sh_rest(ply: Ply, element: str) -> np.ndarray | None:
    """(N, K, 3). The file holds all the red terms, then the green, then the blue."""
    count = sum(name.startswith("f_rest_") for name in ply.properties(element))
    if count not in (0, 9, 24, 45, 72):
        raise UnreadableError(f"has {count} f_rest properties, which is no degree of harmonics")
    if not count:
        return None
    columns = ply.columns(element, numbered("f_rest", count))
    return columns.reshape(-1, 3, count // 3).transpose(0, 2, 1)


def sh_rest_columns(splats: Splats) -> np.ndarray:
    """(N, 3K), in the file's order."""
    return splats.sh[:, 1:].transpose(1, 2).flatten(1).numpy()


def decode_ply(ply: Ply) -> Contents:
    properties = ply.properties("vertex")
    if not {"opacity", "scale_0", "rot_0"}.intersection(properties):
        raise UnreadableError(
            "is a plain point cloud, not Gaussian splats: "
            "its points have no opacity, scale or rotation"
        )
    if "scale_2" in properties:
        log_scales = ply.columns("vertex", numbered("scale", 3))
    else:
        widths = ply.columns("vertex", numbered("scale", 2))
        log_scales = np.column_stack([widths, widths.min(1) + _FLAT])
    opacity_logits = ply.columns("vertex", ["opacity"])[:, 0]
    if "filter_3D" in properties:
        # Mip-Splatting (Yu et al. 2024) stores its smoothing apart. It widens and so fades a splat.
        variances = np.exp(2 * log_scales.astype(np.float64))
        widened = variances + ply.columns("vertex", ["filter_3D"]) ** 2
        opacity_logits = logit(expit(opacity_logits) * np.sqrt(variances / widened).prod(1))
        log_scales = np.log(widened) / 2
    splats = splats_from_arrays(
        means=ply.columns("vertex", list("xyz")),
        log_scales=log_scales,
        rotations=ply.columns("vertex", numbered("rot", 4)),
        opacity_logits=opacity_logits,
        sh_dc=ply.columns("vertex", numbered("f_dc", 3)),
        sh_rest=read_sh_rest(ply, "vertex"),
        antialiased=ply.antialiased,
    )
    return Contents(splats, ply.record)


def encode_ply(contents: Contents, rounding: Rounding) -> bytes:
    splats = contents.splats
    sh_rest = sh_rest_columns(splats)
    groups = [
        (["x", "y", "z"], splats.means.numpy()),
        (["nx", "ny", "nz"], np.zeros((len(splats), 3), np.float32)),
        (numbered("f_dc", 3), splats.sh[:, 0].numpy()),
        (numbered("f_rest", sh_rest.shape[1]), sh_rest),
        (["opacity"], splats.opacity_logits[:, None].numpy()),
        (numbered("scale", 3), splats.log_scales.numpy()),
        (numbered("rot", 4), splats.rotations.numpy()),
    ]
    names = [name for group, _ in groups for name in group]
    table = np.concatenate([columns for _, columns in groups], axis=1)
    return encode_tables(contents, {"vertex": (names, table)})
