"""A rank's share of the training images, numbered as they are in the whole data set."""

from collections.abc import Sequence

import numpy as np
import torch

from raykiln.data.pixels import PixelStore
from raykiln.data.scene import Frame
from raykiln.data.tiles import TileLayout, Tiles
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Vector
from raykiln.runtime.devices import Compute
from raykiln.training.batches import Draw, RayDrawer
from raykiln.training.team import Team


class ShardStore(PixelStore):
    """Holds the pixels of a run of the frames, but the silhouettes of them all."""

    def __init__(self, frames: Sequence[Frame], memory_bytes: int, team: Team) -> None:
        self.team, self._whole = team, TileLayout([frame.camera for frame in frames])
        views, tiles = team.gather_numbers(len(frames), self._whole.count)
        if len(set(views)) > 1 or len(set(tiles)) > 1:
            raise RaykilnError("The ranks see different data sets. Copy it to every machine.")
        if len(frames) < team.size:
            raise RaykilnError(f"{team.size} ranks cannot share {len(frames)} training views.")
        first, end = (len(frames) * rank // team.size for rank in (team.rank, team.rank + 1))
        super().__init__(frames[first:end], memory_bytes)
        self.own_tiles = slice(int(self._whole.starts[first]), int(self._whole.starts[end]))
        self._first_frame = np.array([first, 0, 0], np.int32)
        self._renumbered: tuple[Tiles, Tiles] | None = None

        masks = np.zeros(self._whole.count, np.uint8)
        own_mask = super().alpha_mask
        masks[self.own_tiles] = np.concatenate([own_mask(n).ravel() for n in range(end - first)])
        self._masks = team.sum(torch.from_numpy(masks)).numpy() > 0
        self.has_alpha = any(*team.gather_numbers(self.has_alpha))
        self.frames, self.tile_count = tuple(frames), self._whole.count

    def alpha_mask(self, frame_number: int) -> np.ndarray:
        return self._masks[self._whole.span(frame_number)].reshape(self._whole.grid(frame_number))

    def window(self, turn: int) -> Tiles:
        own = super().window(turn)
        if not self._renumbered or self._renumbered[0] is not own:
            origins, ids = own.origins + self._first_frame, own.ids + self.own_tiles.start
            self._renumbered = own, Tiles(own.pixels, origins, ids)
        return self._renumbered[1]


class ShardDrawer(RayDrawer):
    """Its losses and errors are weighted by its share of the pixels, so the ranks' add up."""

    def __init__(self, store: ShardStore, background: Vector | None, compute: Compute) -> None:
        super().__init__(store, background, compute)
        self._team, self._own = store.team, store.own_tiles
        self._share = (self._own.stop - self._own.start) / store.tile_count

    def draw(self, turn: int, steps: int, rays: int, random: np.random.Generator) -> Draw:
        draw = super().draw(turn, steps, rays, random)
        draw.batch.weights.mul_(self._share)
        return draw

    def record(self, draw: Draw, errors: torch.Tensor) -> float:
        return super().record(draw, errors) * self._share

    def pool_errors(self) -> None:
        """Take the other tiles' errors from the ranks that train on them."""
        own = torch.zeros_like(self.errors)
        own[self._own] = self.errors[self._own]
        self.errors.copy_(self._team.sum(own.cpu()))


def open_store(frames: Sequence[Frame], memory_bytes: int, team: Team) -> PixelStore:
    if team.size == 1:
        return PixelStore(frames, memory_bytes)
    return ShardStore(frames, memory_bytes, team)


def drawer_for(store: PixelStore, background: Vector | None, compute: Compute) -> RayDrawer:
    if isinstance(store, ShardStore):
        return ShardDrawer(store, background, compute)
    return RayDrawer(store, background, compute)
