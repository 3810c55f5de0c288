"""Draws training rays, more often where the model is still wrong, and on edges.

Pixels that are all in memory are copied to the model's device once, and drawn there: a host could
not keep up with a GPU.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from raykiln.data.pixels import IGNORED_WORD, PixelStore
from raykiln.data.tiles import TILE, Tiles
from raykiln.geometry.bounds import Vector
from raykiln.geometry.camera import Camera, CameraStack
from raykiln.ops.draw import cast_rays, choose_tiles, pick_pixels
from raykiln.ops.fused import Batch
from raykiln.runtime.devices import Compute
from raykiln.sampling.scales import Scales

_FIRST_ERROR = 0.003
"""The squared error assumed of a tile with the subject in it, until it is seen."""
_FORGETTING = 0.3
"""The weight of a ray's error in its tile's running mean."""
_TILE_CORRECTION = 0.4
_EDGE_CORRECTION = 0.6
"""Powers of the importance weights. 1 would undo the preference for hard tiles, or for edges in
them, and less lets them count for more."""
_CANDIDATES = 4
"""Tiles considered for each ray, which keeps a draw's cost apart from the data set's size."""
_HOST = torch.device("cpu")


class Draw(NamedTuple):
    batch: Batch
    tiles: Tensor
    importance_weight: Tensor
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


class RaySampler:
    def __init__(self, store: PixelStore, background: Vector | None, compute: Compute) -> None:
        """Without a `background` each ray gets a random one, which only true opacity explains."""
        self.store = store
        self._resident = _resident_window(store, compute.device)
        self._device = compute.device if self._resident else _HOST
        self._backend = compute.backend if self._device == compute.device else "cpu"
        self._cameras = CameraStack([frame.camera for frame in store.frames], self._device)
        self._scales: Scales | None = None
        self._background = None
        if background and not store.has_alpha:
            self._background = torch.tensor(background, dtype=torch.float32, device=self._device)
        covered = np.concatenate([store.alpha_mask(n).ravel() for n in range(len(store.frames))])
        self.errors = torch.from_numpy(covered * np.float32(_FIRST_ERROR)).to(self._device)
        """A running mean of the squared error in each tile."""

    @property
    def is_on_host(self) -> bool:
        return self._device == _HOST

    def aim(self, cameras: Sequence[Camera]) -> None:
        """Cast rays from these in place of the frames' own."""
        self._cameras = CameraStack(cameras, self._device)

    def use_scales(self) -> None:
        """Draw from each photo at several scales, and give each ray its footprint."""
        self._scales = Scales([frame.camera for frame in self.store.frames], self._device)

    def pooled_errors(self) -> Tensor:
        """`errors`, with what other ranks know of their own tiles."""
        return self.errors

    def close(self) -> None:
        self.store.close()

    def draw(self, round_number: int, steps: int, rays: int, random: np.random.Generator) -> Draw:
        """`rays` for each of `steps` steps, one step after another."""
        window = self._resident or _Window.of(self.store.window(round_number), _HOST)
        count = steps * rays
        backend = self._backend
        stride = max(len(window.ids) // (_CANDIDATES * count), 1)
        first = int(random.integers(stride))
        errors = self.errors.take(window.ids[first::stride])
        chosen, importance_weight = choose_tiles(errors, count, random.random(), backend)
        places = first + stride * chosen
        chances, jitter = self._uniform((2, count), random)
        if self._background is None:
            backgrounds = self._uniform((count, 3), random)
        else:
            backgrounds = self._background.repeat(count, 1)
        choices = window.words, window.origins, places, chances, backgrounds
        picks = pick_pixels(*choices, backend)
        footprints, factors = self._scales.spread(picks, *choices) if self._scales else (None, None)
        cast = cast_rays(self._cameras, picks.frames, picks.x, picks.y, backend)
        within = picks.importance_weight * (picks.words != IGNORED_WORD)
        weights = importance_weight**_TILE_CORRECTION * within**_EDGE_CORRECTION / rays
        if factors is not None:
            weights *= factors
        batch = Batch(
            cast, picks.frames, jitter, picks.colours, backgrounds, weights, footprints=footprints
        )
        return Draw(batch, window.ids.take(places), importance_weight * within)

    def _uniform(self, shape: tuple[int, int], random: np.random.Generator) -> Tensor:
        """A card's numbers come from PyTorch's generator."""
        if self.is_on_host:
            return torch.from_numpy(random.random(shape, np.float32))
        return torch.rand(shape, device=self._device)

    def record(self, draw: Draw, errors: Tensor) -> float:
        """Learn from the rays' errors. Gives an unbiased estimate of the mean over all pixels."""
        seen = errors.to(self._device) * (draw.importance_weight > 0)
        self.errors.scatter_(0, draw.tiles, self.errors.take(draw.tiles).lerp_(seen, _FORGETTING))
        return float(
            seen.dot(draw.importance_weight) / draw.importance_weight.sum().clamp_min(1e-9)
        )


def _resident_window(store: PixelStore, device: torch.device) -> _Window | None:
    """None if the pixels must stay on the host. They may take half of a card's free memory."""
    if not store.is_resident:
        return None
    tiles = store.window(0)
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return _Window.of(tiles, device) if len(tiles.ids) * Tiles.BYTES_EACH < free / 2 else None
    return _Window.of(tiles, device) if device == _HOST else None
