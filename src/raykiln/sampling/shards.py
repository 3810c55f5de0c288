"""A rank's shard of the training images, numbered as they are in the whole data set."""

from collections.abc import Sequence

import numpy as np
import torch

from raykiln.data.pixels import PixelStore
from raykiln.data.scene import Frame, Scene
from raykiln.data.tiles import TileLayout, Tiles
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Vector
from raykiln.runtime.devices import Compute
from raykiln.runtime.ranks import Ranks
from raykiln.sampling.rays import Draw, RaySampler


class ShardStore(PixelStore):
    """Holds the pixels of some consecutive frames, but the silhouettes of them all."""

    def __init__(self, frames: Sequence[Frame], memory_bytes: int, ranks: Ranks) -> None:
        self.ranks = ranks
        self._whole = TileLayout([frame.camera for frame in frames])
        views, tiles = ranks.gather_numbers(len(frames), self._whole.count)
        if len(set(views)) > 1 or len(set(tiles)) > 1:
            raise RaykilnError("The ranks see different data sets. Copy it to every machine.")
        if len(frames) < ranks.count:
            raise RaykilnError(f"{ranks.count} ranks cannot share {len(frames)} training views.")
        first, end = (len(frames) * rank // ranks.count for rank in (ranks.rank, ranks.rank + 1))
        super().__init__(frames[first:end], memory_bytes)
        self.own_tiles = slice(int(self._whole.starts[first]), int(self._whole.starts[end]))
        self._first_frame = np.array([first, 0, 0], np.int32)
        self._renumbered: tuple[Tiles, Tiles] | None = None

        masks = np.zeros(self._whole.count, np.uint8)
        own_mask = super().alpha_mask
        masks[self.own_tiles] = np.concatenate([own_mask(n).ravel() for n in range(end - first)])
        self._masks = ranks.sum(torch.from_numpy(masks)).numpy() > 0
        self.has_alpha = any(*ranks.gather_numbers(self.has_alpha))
        self.frames = tuple(frames)
        self.tile_count = self._whole.count

    def alpha_mask(self, frame_number: int) -> np.ndarray:
        return self._masks[self._whole.span(frame_number)].reshape(self._whole.grid(frame_number))

    def window(self, turn: int) -> Tiles:
        own = super().window(turn)
        if not self._renumbered or self._renumbered[0] is not own:
            origins = own.origins + self._first_frame
            ids = own.ids + self.own_tiles.start
            self._renumbered = own, Tiles(own.pixels, origins, ids)
        return self._renumbered[1]


class ShardSampler(RaySampler):
    """Its losses and errors are weighted by its fraction of the pixels, so the ranks' add up."""

    def __init__(self, store: ShardStore, background: Vector | None, compute: Compute) -> None:
        super().__init__(store, background, compute)
        self._ranks = store.ranks
        self._own = store.own_tiles
        self._fraction = (self._own.stop - self._own.start) / store.tile_count

    def draw(self, round_number: int, steps: int, rays: int, random: np.random.Generator) -> Draw:
        draw = super().draw(round_number, steps, rays, random)
        draw.batch.weights.mul_(self._fraction)
        return draw

    def record(self, draw: Draw, errors: torch.Tensor) -> float:
        return super().record(draw, errors) * self._fraction

    def pooled_errors(self) -> torch.Tensor:
        own = torch.zeros_like(self.errors)
        own[self._own] = self.errors[self._own]
        return self._ranks.sum(own.cpu())


def open_ray_sampler(scene: Scene, memory_bytes: int, compute: Compute, ranks: Ranks) -> RaySampler:
    """Of the scene's training views, or of this rank's shard of them."""
    frames = scene.split("train")
    if ranks.count == 1:
        return RaySampler(PixelStore(frames, memory_bytes), scene.background, compute)
    return ShardSampler(ShardStore(frames, memory_bytes, ranks), scene.background, compute)
