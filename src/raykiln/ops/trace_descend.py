"""A step of sparse RMSProp on an octree's leaves, towards what some rays should gather.

This is the direct optimisation of Yu et al., "PlenOctrees" (2021), with RMSProp in place of SGD.

Each leaf keeps four decaying sums of squared gradients: one for all the terms of each colour
channel, and one for the logarithm of its density. Only leaves that are hit change.

The CPU twin moves a leaf as soon as a ray's gradient reaches it, while it is still in cache, so it
equals the reference where no two rays share a leaf. Its threads do not wait for each other: once
in a long while two move one leaf at once, and one of the moves is lost.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.dispatch import check, twin
from raykiln.ops.trace import TraceTree, check_rays, check_values, marched_rays
from raykiln.runtime.devices import Backend

TARGET_WIDTH = 8
"""A ray's target is a row: RGB, opacity, the RGB behind the tree, and the tree's visibility.

The visibility is the transmittance of whatever lies in front of the tree, or 0 for a masked pixel.
"""
OPACITY = 3
BEHIND = 4
VISIBILITY = 7


class Rates(NamedTuple):
    colour: Tensor
    """float32 (groups, 16), laid out as a leaf's colour is."""
    density: float
    """Of the logarithm of density."""
    opacity_weight: float
    """Of the error in opacity, against that of one colour channel."""
    decay: float
    """Of the sums of squared gradients, at each visit."""
    floor: float
    """Gradients well below this move a leaf in proportion, not by a whole step."""
    colour_gain: float = 1.0
    """Multiplies the colours' gradients, to lift those of a small basis above the floor."""


def descend(
    tree: TraceTree, moments: Tensor, rays: Rays, targets: Tensor, rates: Rates, backend: Backend
) -> None:
    """Change `tree.density`, `tree.colour` and `moments` (L, 4) in place."""
    check_rays(rays)
    check_values(tree)
    check("colour", tree.colour, (None, None, 16))
    check("moments", moments, (len(tree.density), 4))
    check("targets", targets, (len(rays.origins), TARGET_WIDTH), torch.float16)
    check("rates", rates.colour, (tree.colour.shape[1], 16))
    if backend == "cpu":
        marched = marched_rays(tree, rays)
        twin(backend, "trace_descend").descend(tree, moments, *marched, targets, rates)
    else:  # built on the backend's own `trace`
        twin("reference", "trace_descend").descend(tree, moments, rays, targets, rates, backend)


def errors(sums: Tensor, targets: Tensor) -> Tensor:
    """(N, 4): of RGB and of opacity, for what `trace` gave."""
    target, opacity, behind, visibility = targets.float().split([3, 1, 3, 1], dim=1)
    seen = sums[:, :3] + (1 - sums[:, 3:4]) * behind
    return torch.cat([visibility * seen - target, visibility * (sums[:, 3:4] - opacity)], dim=1)
