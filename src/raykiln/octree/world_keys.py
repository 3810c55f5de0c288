"""svox's keys describe the data set's world, even for a tree whose model space is another.

An ordinary tree's arrays pass through unchanged. For a tree far from the origin, `offset` needs
float64. For one in tiny or huge units, the densities need float32.
"""

from typing import Any

import numpy as np

from raykiln.geometry.placement import Placement


def to_world_keys(arrays: dict[str, Any], placement: Placement, in_ndc: bool) -> dict[str, Any]:
    """The arrays to write, from those in model space."""
    if placement.is_identity:
        return arrays
    moved = {}
    if "camera" in arrays:
        moved["camera"] = arrays["camera"].astype(np.float64)
        moved["camera"][:3, 3] = placement.to_world(arrays["camera"][:3, 3])
    if in_ndc:  # svox's keys then describe NDC, not the world
        return arrays | moved
    scale = arrays["invradius3"].astype(np.float64) / placement.unit
    moved |= {"invradius3": scale, "offset": arrays["offset"] - scale * placement.origin}
    if placement.unit != 1 and "sigma" in arrays:
        moved["sigma"] = arrays["sigma"].astype(np.float32) / placement.unit
    elif placement.unit != 1:
        moved["data"] = arrays["data"].astype(np.float32)
        moved["data"][..., -1] /= placement.unit
    return arrays | moved


def cube_transform_in_model(
    scale: np.ndarray, offset: np.ndarray, placement: Placement
) -> np.ndarray:
    """float32 (2, 3): the scale and the offset from model space, given those from the world."""
    return np.stack([scale * placement.unit, offset + scale * placement.origin]).astype(np.float32)
