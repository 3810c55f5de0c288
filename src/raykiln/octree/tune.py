"""Optimises a tree's leaves against the training views, and keeps the best by validation.

This is the direct optimisation of Yu et al. 2021, "PlenOctrees".
"""

import dataclasses
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.targets import RAYS_PER_TILE, Targets
from raykiln.octree.tree import HALF_MAX, Octree
from raykiln.ops.trace import TraceTree, pack_colour, trace, unpack_colour
from raykiln.ops.trace_descend import Rates, descend, errors
from raykiln.runtime.devices import Compute
from raykiln.runtime.faults import Chunks
from raykiln.runtime.memory import table_zeros
from raykiln.runtime.progress import Bar
from raykiln.runtime.signals import StopRequest

_MOST_EPOCHS = 12
_VALIDATIONS = 6
_TILES_PER_GROUP = 8
"""Tiles are shuffled in groups, which are neighbours in their picture."""
_MOST_TILES_PER_STEP = 4096
_HELD_OUT_FRACTION = 0.03

_COLOUR_RATE = 0.6
_VIEW_RATE = 0.6
"""Of the terms that depend on the direction of view, against the constant one."""
_DENSITY_RATE = 0.5
_OPACITY_WEIGHT = 0.1
_DECAY = 0.95
_FLOOR = 3e-4
_BACK_OFF = 4
"""Real photos disagree with each other, and need lower rates than rendered ones. So while tuning
has only done harm, it starts again with rates this many times lower."""


@dataclass(frozen=True)
class Tuned:
    tree: Octree
    gain: float
    """In dB, over the validation rays that meet the tree."""
    epochs: float


def tune_tree(
    tree: Octree,
    renderer: OctreeRenderer,
    training: Targets,
    validation: Targets | None,
    seconds: float,
    stop: StopRequest,
) -> Tuned:
    """With no `validation`, some tiles of the training views are set aside."""
    compute = renderer.compute
    best = renderer.tensors
    random = np.random.default_rng(0)
    tiles = torch.arange(len(training))
    if validation:
        checked = torch.arange(len(validation))
    else:
        held = tiles % round(1 / _HELD_OUT_FRACTION) == 1 if len(tiles) > 1 else tiles == 0
        validation = training
        checked = tiles[held]
        tiles = tiles[~held | (tiles == 0)]
    colour = table_zeros(tuple(best.colour.shape), compute.device).copy_(best.colour)
    current = best._replace(density=best.density.clone(), colour=colour)
    moments = table_zeros((tree.leaf_count, 4), compute.device)
    chunks = Chunks(_MOST_TILES_PER_STEP, "tiles of rays")
    before = after = _psnr(best, validation, checked, compute, chunks)

    def step(chosen: Tensor, rate_scale: float) -> None:
        rates = _rates(tree, rate_scale, training.has_alpha, compute.device)

        def learn(part: slice) -> None:
            rays, targets = training.take(chosen[part], compute.device)
            descend(current, moments, rays, targets, rates, compute.backend)

        chunks.map(learn, len(chosen))

    step(tiles[:1], 0)  # compiles the kernel before the clock starts
    start = time.perf_counter()
    used = 0
    done = 0.0
    validated = 0
    rate_scale = 1.0
    with Bar("Tuning") as bar:
        for chosen in _shuffled(tiles, random):
            step(chosen, rate_scale * (1 - done))
            used += len(chosen)
            done = max((time.perf_counter() - start) / seconds, used / len(tiles) / _MOST_EPOCHS)
            finished = done >= 1 or stop.signal_number
            if finished or done * _VALIDATIONS >= validated + 1:
                validated = int(done * _VALIDATIONS)
                if (psnr := _psnr(current, validation, checked, compute, chunks)) > after:
                    density = current.density.clamp_max(HALF_MAX)
                    after = psnr
                    best = best._replace(density=density, colour=colour.half())
                elif after == before:
                    rate_scale /= _BACK_OFF
                    current.density.copy_(best.density)
                    colour.copy_(best.colour)
            bar.update(min(done, 1), f"{after:.2f} dB on validation rays")
            if finished:
                break
    values = {
        "density": best.density.cpu(),
        "coefficients": unpack_colour(best.colour.cpu(), tree.terms),
    }
    tree = dataclasses.replace(tree, codebook=None, **values)  # type: ignore[arg-type]
    return Tuned(tree, after - before, used / len(tiles))


def _shuffled(tiles: Tensor, random: np.random.Generator) -> Iterator[Tensor]:
    size = min(max(len(tiles) // 32, 1), _MOST_TILES_PER_STEP)
    while True:
        groups = random.permutation(-(-len(tiles) // _TILES_PER_GROUP))
        order = (groups[:, None] * _TILES_PER_GROUP + np.arange(_TILES_PER_GROUP)).ravel()
        yield from tiles[order[order < len(tiles)]].split(size)


def _rates(tree: Octree, rate_scale: float, has_alpha: bool, device: torch.device) -> Rates:
    by_term = torch.full((1, 3, tree.terms), _COLOUR_RATE * rate_scale, device=device)
    if tree.basis == "SH":
        by_term[..., 1:] *= _VIEW_RATE
    gain = 1 / tree.basis_size
    knows_opacity = (has_alpha or tree.ndc is not None) and not tree.panorama
    opacity_weight = _OPACITY_WEIGHT if knows_opacity else 0.0
    return Rates(
        colour=pack_colour(by_term * gain)[0],
        density=_DENSITY_RATE * rate_scale,
        opacity_weight=opacity_weight,
        decay=_DECAY,
        floor=_FLOOR,
        colour_gain=gain,
    )


def _psnr(
    tree: TraceTree, targets: Targets, tiles: Tensor, compute: Compute, chunks: Chunks
) -> float:
    def squared_error(part: slice) -> float:
        rays, values = targets.take(tiles[part], compute.device)
        return float(errors(trace(tree, rays, compute.backend), values)[:, :3].square().sum())

    total = sum(chunks.map(squared_error, len(tiles)))
    return -10 * math.log10(max(total / (3 * RAYS_PER_TILE * len(tiles)), 1e-10))
