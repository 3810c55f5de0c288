"""What every splat format reads and writes, and the checks that all readers share."""

from dataclasses import dataclass

import numpy as np
import torch

from raykiln.geometry.bounds import Vector
from raykiln.splats.gaussians import Splats

MAX_SPLATS = 20_000_000
MAX_SH_TERMS = 16


class UnreadableError(Exception):
    """The message ends a sentence that starts with the file's name."""


@dataclass(frozen=True, eq=False)
class Contents:
    splats: Splats
    """In the file's own coordinates."""
    record: str | None = None
    """raykiln's description of the scene, as JSON."""
    up: Vector = (0.0, -1.0, 0.0)
    """The way that is up in such files by habit."""


def require_count(count: int) -> None:
    if count <= 0:
        raise UnreadableError("holds no splats")
    if count > MAX_SPLATS:
        raise UnreadableError(f"lists {count:,} splats, over the limit of {MAX_SPLATS:,}")


def require_bytes(count: int, needed: int, present: int) -> None:
    if present < needed:
        raise UnreadableError(
            f"is cut short: its {count:,} splats need {needed:,} bytes, and it has {present:,}"
        )


def splats_from_arrays(
    *,
    means: np.ndarray,
    log_scales: np.ndarray,
    rotations: np.ndarray,
    opacity_logits: np.ndarray,
    sh_dc: np.ndarray,
    sh_rest: np.ndarray | None = None,
    antialiased: bool = False,
) -> Splats:
    """`sh_dc` is (N, 3) and `sh_rest` (N, K, 3). Terms past degree 3 are left out."""
    terms = [sh_dc[:, None]]
    if sh_rest is not None:
        terms.append(sh_rest[:, : MAX_SH_TERMS - 1])
    arrays = means, log_scales, rotations, opacity_logits
    means32, log_scales32, rotations32, logits32 = (
        torch.from_numpy(np.array(array, np.float32, order="C")) for array in arrays
    )
    sh = torch.from_numpy(np.concatenate(terms, axis=1, dtype=np.float32))
    return Splats(means32, log_scales32, rotations32, logits32, sh.contiguous(), antialiased)
