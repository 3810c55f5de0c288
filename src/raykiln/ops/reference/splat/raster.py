"""Binning, blending and the loss. Every pixel of a tile meets every splat of that tile."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.ops import splat_records as at
from raykiln.ops.splat_records import (
    Bins,
    Fit,
    Projected,
    ScreenGradients,
    Target,
    View,
    Workspace,
)

TILE_SIDE = 16


def bin_splats(projected: Projected, view: View, space: Workspace, side: int = TILE_SIDE) -> Bins:
    left, top = projected.boxes[:2] // side
    right, bottom = -(-projected.boxes[2:] // side)
    counts = (right - left) * (bottom - top)
    offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    splats = torch.repeat_interleave(counts)
    within = torch.arange(len(splats), device=splats.device) - offsets[splats]
    spans = (right - left)[splats]
    across = -(-view.width // side)
    tiles = (top[splats] + within // spans) * across + left[splats] + within % spans
    near_first = projected.distances[splats].argsort(stable=True)
    slots = near_first[tiles[near_first].argsort(stable=True)]
    numbers = torch.arange(across * -(-view.height // side) + 1, device=splats.device)
    starts = torch.searchsorted(tiles[slots], numbers)
    return Bins(side, starts.int(), splats[slots].int(), slots.int(), offsets.int())


class _Tile(NamedTuple):
    pairs: slice
    pixels: tuple[slice, slice]
    footprints: Tensor
    """(S, 16)"""
    dx: Tensor
    dy: Tensor
    alphas: Tensor
    """These three are (h, w, S)."""


def _tiles(projected: Projected, bins: Bins, view: View) -> Iterator[_Tile]:
    side = bins.tile_side
    x = torch.arange(view.width).to(projected.footprints) + 0.5
    y = torch.arange(view.height).to(projected.footprints) + 0.5
    for number, (start, end) in enumerate(pairwise(bins.starts.tolist())):
        row, column = divmod(number, -(-view.width // side))
        rows = slice(row * side, (row + 1) * side)
        columns = slice(column * side, (column + 1) * side)
        own = projected.footprints[bins.splats[start:end]]
        dx, dy = torch.broadcast_tensors(
            x[None, columns, None] - own[:, at.CENTRE_X], y[rows, None, None] - own[:, at.CENTRE_Y]
        )
        across = own[:, at.SHARPNESS_X] * (dx - own[:, at.SHEAR] * dy)
        down = own[:, at.SHARPNESS_Y] * dy
        alphas = own[:, at.OPACITY] * torch.exp(-0.5 * (across.square() + down.square()))
        alphas = alphas.clamp_max(at.MOST_ALPHA) * (alphas > at.LEAST_ALPHA)
        yield _Tile(slice(start, end), (rows, columns), own, dx, dy, alphas)


def _transmittance(alphas: Tensor) -> Tensor:
    """In front of each splat."""
    return torch.nn.functional.pad((1 - alphas).cumprod(-1), (1, 0), value=1)[..., :-1]


def _weights(alphas: Tensor, stop: float) -> Tensor:
    transmittance = _transmittance(alphas)
    return alphas * transmittance * (transmittance > stop)


def rasterise(
    projected: Projected, bins: Bins, view: View, stop: float, space: Workspace
) -> Tensor:
    picture = projected.footprints.new_zeros(view.height, view.width, 5)
    for tile in _tiles(projected, bins, view):
        own = tile.footprints
        if not len(own):
            continue
        weights = _weights(tile.alphas, stop)
        depths = (
            own[:, at.DEPTH] + own[:, at.DEPTH_BY_X] * tile.dx + own[:, at.DEPTH_BY_Y] * tile.dy
        )
        in_front = ((weights > 0) & (_transmittance(tile.alphas) > 0.5)).int()
        last = in_front.cumsum(-1).argmax(-1, keepdim=True)
        planes = [
            weights @ own[:, at.COLOUR : at.COLOUR + 3],
            weights.sum(-1, keepdim=True),
            (depths * in_front).gather(-1, last),
        ]
        picture[tile.pixels] = torch.cat(planes, -1)
    return picture


def pixel_losses(
    colour: Tensor, opacity: Tensor, words: Tensor, target: Target
) -> tuple[Tensor, Tensor]:
    """Each pixel's loss and its mean squared error, for a colour that has its gain already."""
    rgba = torch.stack([words >> shift & 255 for shift in (0, 8, 16, 24)], -1).to(colour) / 255
    background = colour.new_tensor(target.background)
    truth = torch.lerp(background, rgba[..., :3], rgba[..., 3:])
    errors = colour + (1 - opacity[..., None]) * background - truth
    squared = errors.square().sum(-1) * (words != target.ignored)
    return (squared + target.softness**2).sqrt(), squared / 3


@torch.enable_grad()
def fit(
    projected: Projected, bins: Bins, view: View, stop: float, target: Target, space: Workspace
) -> Fit:
    parts = projected.footprints.new_zeros(len(bins.slots), at.WIDTH)
    totals = parts.new_zeros(5)
    totals[4] = (target.pixels != target.ignored).sum()
    for tile in _tiles(projected._replace(footprints=projected.footprints.detach()), bins, view):
        alphas = tile.alphas.requires_grad_()
        colours = tile.footprints[:, at.COLOUR : at.COLOUR + 3].clone().requires_grad_()
        gain = parts.new_tensor(target.gain).requires_grad_()
        words = target.pixels[tile.pixels]
        weights = _weights(alphas, stop) * (words != target.ignored)[..., None]
        losses, errors = pixel_losses(weights @ colours * gain, weights.sum(-1), words, target)
        loss = losses.sum() / (view.width * view.height)
        by_alpha, by_colour, by_gain = torch.autograd.grad(loss, [alphas, colours, gain])
        with torch.no_grad():
            q, dx, dy = by_alpha * alphas, tile.dx, tile.dy
            moments = [q, q * dx, q * dy, q * dx * dx, q * dx * dy, q * dy * dy]
            sums = [
                *(moment.sum((0, 1)) for moment in moments),
                *(by_colour * (colours > 0)).unbind(1),
                weights.sum((0, 1)),
                q.abs().sum((0, 1)),
            ]
            parts[bins.slots[tile.pairs], : len(sums)] = torch.stack(sums, 1)
            totals[:3] += by_gain * gain
            totals[3] += errors.sum()
    return Fit(ScreenGradients(parts, bins.offsets), totals)
