"""Binning, without waiting for the card to say how many pairs there are.

The lists have room for several times the most pairs seen so far. The host reads that number when
the job grows, and now and then. If a view still has too many, `fit` skips it, and `rasterise`,
which must be exact, bins it again with more room.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.ops.cuda.graphs import Replayer
from raykiln.ops.cuda.launch import INTERPRETED, block_count, block_size, launch
from raykiln.ops.cuda.splat.pairs import pairs_kernel, starts_kernel
from raykiln.ops.cuda.splat.sort import sort_kernel
from raykiln.ops.splat_records import Bins, Projected, View, Workspace

TILE_SIDE = 32 if INTERPRETED else 8
"""Most splats are a few pixels wide, so small tiles waste the least work."""
_SPLATS = block_size(32)
_PAIRS = block_size(128)
_TILES = 4096
_RUN = 64
_KEYS = 256
_SORT_WARPS = 2

_HEADROOM = 3
_LEAST_CAPACITY = 2**20
_MOST_PAIRS = 2**30
_CALLS_BETWEEN_READS = 128


class _Lists(NamedTuple):
    cursors: Tensor
    """For each tile: how many pairs it has; and then, where its next one goes."""
    starts: Tensor
    keys: Tensor
    splats: Tensor


class _Room:
    """How many pairs one workspace has room for."""

    def __init__(self, device: torch.device) -> None:
        self.capacity = _LEAST_CAPACITY
        self.most_pairs = torch.zeros((), dtype=torch.int64, device=device)
        self.replayer = Replayer(device)
        self._numbers = torch.zeros(1, dtype=torch.int32, device=device)
        self._most_splats = 0
        self._most_tiles = 0
        self._calls = 0

    def is_due(self, splats: int, tiles: int) -> bool:
        """Whether this call should wait for the card, to see that there is room."""
        self._calls += 1
        has_grown = splats > self._most_splats or tiles > self._most_tiles
        self._most_splats = max(splats, self._most_splats)
        self._most_tiles = max(tiles, self._most_tiles)
        return has_grown or self._calls % _CALLS_BETWEEN_READS == 0

    def grow(self) -> bool:
        """Make room for the most pairs so far. Says whether they had been too many."""
        pairs = int(self.most_pairs)
        if pairs > _MOST_PAIRS:
            self.most_pairs.zero_()
            raise RaykilnError(
                "So many splats overlap in this view that the GPU cannot list them. "
                "Draw a smaller picture, or give --device cpu."
            )
        overflowed = pairs > self.capacity
        self.capacity = min(max(_HEADROOM * pairs, self.capacity), _MOST_PAIRS)
        return overflowed

    def numbers(self, count: int) -> Tensor:
        """0 to `count`, with both."""
        if len(self._numbers) <= count:
            self._numbers = torch.arange(2 * count, dtype=torch.int32, device=self._numbers.device)
        return self._numbers[: count + 1]


_rooms: WeakKeyDictionary[Workspace, _Room] = WeakKeyDictionary()


def bin_splats(projected: Projected, view: View, space: Workspace) -> Bins:
    """Each splat has one slot, in which atomics add up the gradients from its tiles."""
    if space not in _rooms:
        _rooms[space] = _Room(projected.boxes.device)
    room = _rooms[space]
    bins = _bin(projected, view, space, room)
    if room.is_due(len(projected.distances), len(bins.starts)) and room.grow():
        return _bin(projected, view, space, room)
    return bins


def complete(bins: Bins, projected: Projected, view: View, space: Workspace) -> Bins:
    """The same bins, or new ones if those ran out of room. It waits for the card."""
    if int(bins.starts[-1]) <= len(bins.splats):
        return bins
    _rooms[space].grow()
    return bin_splats(projected, view, space)


def _bin(projected: Projected, view: View, space: Workspace, room: _Room) -> Bins:
    count = len(projected.distances)
    tiles_across = block_count(view.width, TILE_SIDE)
    tile_count = tiles_across * block_count(view.height, TILE_SIDE)
    lists = _Lists(
        cursors=space.empty("cursors", tile_count, dtype=torch.int32),
        starts=space.empty("starts", tile_count + 1, dtype=torch.int32),
        keys=space.empty("keys", 2, room.capacity, dtype=torch.int64),
        splats=space.empty("splats", room.capacity, dtype=torch.int32),
    )
    # No camera comes into these launches, so they are the same from one step to the next.
    addresses = [tensor.data_ptr() for tensor in (*projected, *lists)]
    key = count, tiles_across, tile_count, room.capacity, *addresses
    room.replayer.run(lambda: _fill(lists, projected, tiles_across, room.most_pairs), key)
    return Bins(TILE_SIDE, lists.starts, lists.splats, lists.splats, room.numbers(count))


def _fill(lists: _Lists, projected: Projected, tiles_across: int, most_pairs: Tensor) -> None:
    count = len(projected.distances)
    capacity = len(lists.splats)

    def visit_pairs(**filling: Any) -> None:
        launch(
            pairs_kernel,
            block_count(count, _SPLATS),
            warps=1,
            boxes=projected.boxes,
            count=count,
            tiles_across=tiles_across,
            cursors=lists.cursors,
            SIDE=TILE_SIDE,
            SPLATS=_SPLATS,
            PAIRS=_PAIRS,
            **filling,
        )

    lists.cursors.zero_()
    visit_pairs()
    launch(
        starts_kernel,
        1,
        warps=16,
        cursors=lists.cursors,
        tile_count=len(lists.cursors),
        starts=lists.starts,
        capacity=capacity,
        most_pairs=most_pairs,
        TILES=_TILES,
    )
    visit_pairs(distances=projected.distances, keys=lists.keys, capacity=capacity)
    launch(
        sort_kernel,
        len(lists.cursors),
        warps=_SORT_WARPS,
        keys=lists.keys,
        starts=lists.starts,
        capacity=capacity,
        splats=lists.splats,
        RUN=_RUN,
        KEYS=_KEYS,
    )
