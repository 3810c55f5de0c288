"""Draws training rays, more often where the model is still wrong."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.data.pixels import PixelStore, is_ignored
from raykiln.data.tiles import TILE
from raykiln.geometry.bounds import Vector
from raykiln.geometry.camera import CameraStack
from raykiln.ops.fused import Batch

_FIRST_ERROR = 0.003
"""The squared error assumed of a tile with the subject in it, until it is seen."""
_FORGETTING = 0.3
_FLOOR = 0.1
"""Added to every tile's priority, as a share of the mean, so that none is forgotten."""
_CORRECTION = 0.4
"""1 would undo the preference for hard pixels exactly. Less lets them count a little more."""
_CANDIDATES = 4
"""Tiles considered for each ray, which keeps a draw's cost apart from the data set's size."""


class Draw(NamedTuple):
    batch: Batch
    tiles: np.ndarray
    rarity: np.ndarray
    """How much more often a uniform draw would have picked each ray; 0 for masked pixels."""


class RayDrawer:
    def __init__(self, store: PixelStore, background: Vector | None) -> None:
        """Without a `background` each ray gets a random one, which only true opacity explains."""
        self._store = store
        self._cameras = CameraStack([frame.camera for frame in store.frames])
        self._background = None if store.has_alpha else background
        covered = np.concatenate([store.alpha_mask(n).ravel() for n in range(len(store.frames))])
        self.errors = torch.from_numpy(covered * np.float32(_FIRST_ERROR))
        """A running mean of the squared error in each tile."""

    def draw(self, turn: int, steps: int, rays: int, random: np.random.Generator) -> Draw:
        """`rays` for each of `steps` steps, one step after another."""
        window, count = self._store.window(turn), steps * rays
        chosen, rarity = self._choose(window.ids, count, random)
        within = random.integers(TILE * TILE, size=count)
        words = window.pixels.view(np.uint32).reshape(-1).take(chosen * TILE * TILE + within)
        pixels = words.view(np.uint8).reshape(count, 4)
        rarity[is_ignored(pixels)] = 0
        frames, x, y = window.origins.take(chosen, axis=0).T
        frames = torch.from_numpy(frames.copy())
        x, y = (torch.from_numpy(v + 0.5).float() for v in (x + within % TILE, y + within // TILE))
        noise = torch.from_numpy(random.random((4, count), np.float32))
        backgrounds = noise[1:].view(count, 3)
        if self._background:
            backgrounds[:] = torch.tensor(self._background)
        rgba = torch.from_numpy(pixels) / 255
        targets = torch.lerp(backgrounds, rgba[:, :3], rgba[:, 3:])
        weights = torch.from_numpy(rarity**_CORRECTION / rays)
        batch = Batch(
            self._cameras.rays(frames, x, y), frames, noise[0], targets, backgrounds, weights
        )
        return Draw(batch, window.ids.take(chosen), rarity)

    def _choose(
        self, ids: np.ndarray, count: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places in the window, by systematic sampling from every so many of its tiles."""
        stride = max(len(ids) // (_CANDIDATES * count), 1)
        first = int(random.integers(stride))
        priority = np.sqrt(self.errors.numpy().take(ids[first::stride]))
        priority += _FLOOR * priority.mean() + 1e-9
        running = priority.cumsum(dtype=np.float64)
        marks = (np.arange(count) + random.random()) * (running[-1] / count)
        picks = random.permutation(running[:-1].searchsorted(marks))
        return first + stride * picks, priority.mean() / priority.take(picks)

    def record(self, draw: Draw, errors: Tensor) -> float:
        """Learn from the rays' errors. Gives an unbiased estimate of the mean over all pixels."""
        seen, running = errors.numpy() * (draw.rarity > 0), self.errors.numpy()
        before = running.take(draw.tiles)
        running[draw.tiles] = before + (seen - before) * _FORGETTING
        return float((seen * draw.rarity).sum() / max(draw.rarity.sum(), 1e-9))
