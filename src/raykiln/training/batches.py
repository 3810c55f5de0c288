"""Draws training rays, more often where the model is still wrong, and on edges.

Random numbers come from PyTorch's generator. Pixels that are all in memory are copied to the
model's device once, and drawn there: a host could not keep up with a GPU.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from raykiln.data.pixels import IGNORED_WORD, PixelStore
from raykiln.data.tiles import TILE, Tiles
from raykiln.geometry.bounds import Vector
from raykiln.geometry.camera import CameraStack, Rays
from raykiln.ops.fused import Batch
from raykiln.ops.pixels import pick_pixels
from raykiln.runtime.devices import Compute
from raykiln.runtime.threads import run_ranges

_FIRST_ERROR = 0.003
"""The squared error assumed of a tile with the subject in it, until it is seen."""
_FORGETTING = 0.3
_FLOOR = 0.1
"""Added to every tile's priority, as a share of the mean, so that none is forgotten."""
_CORRECTION, _EDGE_CORRECTION = 0.4, 0.6
"""1 would undo the preference for hard tiles, or for edges in them. Less lets them count more."""
_CANDIDATES = 4
"""Tiles considered for each ray, which keeps a draw's cost apart from the data set's size."""
_CPU_CHUNK, _GPU_CHUNK = 2**13, 2**17
_GOLDEN = (math.sqrt(5) - 1) / 2
_HOST = torch.device("cpu")


class Draw(NamedTuple):
    batch: Batch
    tiles: Tensor
    rarity: Tensor
    """How much more often a uniform draw would have picked each ray; 0 for masked pixels."""


class _Window(NamedTuple):
    words: Tensor
    """int32 (tiles, 64): RGBA."""
    origins: Tensor
    ids: Tensor

    @classmethod
    def of(cls, tiles: Tiles, device: torch.device) -> Self:
        arrays = tiles.pixels.view(np.int32).reshape(-1, TILE**2), tiles.origins, tiles.ids
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))


class RayDrawer:
    def __init__(self, store: PixelStore, background: Vector | None, compute: Compute) -> None:
        """Without a `background` each ray gets a random one, which only true opacity explains."""
        self._store, self._resident = store, _resident_window(store, compute.device)
        self._device = compute.device if self._resident else _HOST
        self._backend = compute.backend if self._device == compute.device else "cpu"
        self._cameras = CameraStack([frame.camera for frame in store.frames], self._device)
        self._background = None
        if background and not store.has_alpha:
            self._background = torch.tensor(background, dtype=torch.float32, device=self._device)
        covered = np.concatenate([store.alpha_mask(n).ravel() for n in range(len(store.frames))])
        self.errors = torch.from_numpy(covered * np.float32(_FIRST_ERROR)).to(self._device)
        """A running mean of the squared error in each tile."""

    def draw(self, turn: int, steps: int, rays: int) -> Draw:
        """`rays` for each of `steps` steps, one step after another."""
        window = self._resident or _Window.of(self._store.window(turn), _HOST)
        count = steps * rays
        places, rarity = self._choose(window.ids, count)
        chances, jitter = torch.rand(2, count, device=self._device)
        if self._background is None:
            backgrounds = torch.rand(count, 3, device=self._device)
        else:
            backgrounds = self._background.repeat(count, 1)

        def look_up(start: int, stop: int) -> tuple[Tensor, ...]:
            part = slice(start, stop)
            return self._look_up(window, places[part], chances[part], backgrounds[part])

        if self._device == _HOST:
            parts = run_ranges(look_up, count, _CPU_CHUNK)
        else:
            parts = [look_up(start, start + _GPU_CHUNK) for start in range(0, count, _GPU_CHUNK)]
        origins, directions, frames, targets, within = map(torch.cat, zip(*parts, strict=True))
        weights = rarity**_CORRECTION * within**_EDGE_CORRECTION / rays
        batch = Batch(Rays(origins, directions), frames, jitter, targets, backgrounds, weights)
        return Draw(batch, window.ids.take(places), rarity * within)

    def _look_up(
        self, window: _Window, places: Tensor, chances: Tensor, backgrounds: Tensor
    ) -> tuple[Tensor, ...]:
        """Of pixels: origins, directions, frames, colours, and their rarity within their tiles."""
        within, words, rarity = pick_pixels(window.words, places, chances, self._backend)
        rgba = words.view(torch.uint8).view(-1, 4) / 255
        frames, left, top = window.origins.index_select(0, places).T.contiguous()
        rays = self._cameras.rays(frames, left + within % TILE + 0.5, top + within // TILE + 0.5)
        colours = torch.lerp(backgrounds, rgba[:, :3], rgba[:, 3:])
        return *rays, frames, colours, rarity * (words != IGNORED_WORD)

    def _choose(self, ids: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Places in the window, by systematic sampling from every so many of its tiles."""
        stride = max(len(ids) // (_CANDIDATES * count), 1)
        first, offset = int(torch.randint(stride, ())), float(torch.rand(()))
        priority = self.errors.take(ids[first::stride]).sqrt_()
        priority += _FLOOR * priority.mean() + 1e-9
        running = priority.cumsum(0, dtype=torch.float64)
        numbers = torch.arange(count, device=ids.device)
        marks = (numbers.double() + offset) * (running[-1] / count)
        picks = torch.searchsorted(running[:-1], marks).take(numbers * _even_stride(count) % count)
        return first + stride * picks, priority.mean() / priority.take(picks)

    def record(self, draw: Draw, errors: Tensor) -> float:
        """Learn from the rays' errors. Gives an unbiased estimate of the mean over all pixels."""
        seen = errors.to(self._device) * (draw.rarity > 0)
        self.errors.scatter_(0, draw.tiles, self.errors.take(draw.tiles).lerp_(seen, _FORGETTING))
        return float(seen.dot(draw.rarity) / draw.rarity.sum().clamp_min(1e-9))


def _resident_window(store: PixelStore, device: torch.device) -> _Window | None:
    """None if the pixels must stay on the host. They may take half of a card's free memory."""
    if not store.is_resident:
        return None
    tiles = store.window(0)
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return _Window.of(tiles, device) if len(tiles.ids) * Tiles.BYTES_EACH < free / 2 else None
    return _Window.of(tiles, device) if device == _HOST else None


def _even_stride(count: int) -> int:
    """Its multiples visit each of `count` places once, and any run of them is evenly spread."""
    stride = round(_GOLDEN * count)
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride
