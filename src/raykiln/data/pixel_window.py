"""The blocks of a pixel cache that are in memory: a window that slides as training goes on."""

import dataclasses
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from raykiln.data.pixel_cache import PixelCache
from raykiln.data.tiles import TILE_BYTES, TileLayout, Tiles

_LARGEST_BLOCK_BYTES = 32_000_000
_FEWEST_BLOCKS_IN_MEMORY = 8
_BYTES_PER_ROUND = 4_000_000
"""At ten rounds a second this is 40 MB/s, which a hard disk keeps up with."""


def block_count(tiles: int, memory_bytes: int) -> int:
    """Blocks are large, so that reads are sequential, but only a small part of the window."""
    block_bytes = min(_LARGEST_BLOCK_BYTES, memory_bytes // _FEWEST_BLOCKS_IN_MEMORY)
    return -(-tiles // max(block_bytes // Tiles.BYTES_EACH, 1))


class SlidingWindow:
    """Visits the blocks in a fixed, endless order. Visit v is held in slot v % slot count."""

    def __init__(self, cache: PixelCache, layout: TileLayout, memory_bytes: int) -> None:
        self._cache = cache
        self._layout = layout
        self._file = cache.open()
        self._order = np.random.default_rng(0).permutation(cache.blocks)
        self._rounds_per_visit = -(-cache.block_tiles * TILE_BYTES // _BYTES_PER_ROUND)
        affordable = memory_bytes // (cache.block_tiles * Tiles.BYTES_EACH)
        slot_count = min(max(affordable - 1, 1), cache.blocks)  # one more block is being read
        self._visit_in_slot = [-1] * slot_count
        self._tiles = Tiles.empty(slot_count * cache.block_tiles)
        self._incoming = Tiles.empty(cache.block_tiles)
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="raykiln-pixels")
        self._requested = -1
        self._arrival: Future[None]

    def at(self, round_number: int) -> Tiles:
        first = round_number // self._rounds_per_visit
        slot_count = len(self._visit_in_slot)
        wanted = range(first, first + slot_count)
        missing = [visit for visit in wanted if self._visit_in_slot[visit % slot_count] != visit]
        length = self._cache.block_tiles
        for visit in missing:
            self._request(visit).result()
            slot = visit % slot_count
            for name, incoming in vars(self._incoming).items():
                getattr(self._tiles, name)[slot * length : (slot + 1) * length] = incoming
            self._visit_in_slot[slot] = visit
        if missing:
            self._request(wanted.stop)
            self._tiles = dataclasses.replace(self._tiles)  # a new object, over the same memory
        return self._tiles

    def _request(self, visit: int) -> Future[None]:
        if visit != self._requested:
            self._requested = visit
            self._arrival = self._reader.submit(self._read, visit)
        return self._arrival

    def _read(self, visit: int) -> None:
        block = int(self._order[visit % len(self._order)])
        tiles = self._incoming
        self._cache.read_block(self._file, block, tiles.pixels)
        tiles.ids[:] = block + self._cache.blocks * np.arange(len(tiles.ids))
        if tiles.ids[-1] >= self._layout.count:  # a block that is one short repeats its first tile
            tiles.ids[-1] = tiles.ids[0]
            tiles.pixels[-1] = tiles.pixels[0]
        tiles.origins[:] = self._layout.origins(tiles.ids)

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self._file.close()
