"""The pixels of the training views: decoded once, to uint8, within a memory budget."""

import itertools
import math
import threading
from collections.abc import Sequence
from typing import BinaryIO, TypeVar

import numpy as np
from torch import Tensor

from raykiln.data.pixel_cache import PixelCache
from raykiln.data.pixel_window import SlidingWindow, block_count
from raykiln.data.scene import OPAQUE_ENOUGH, Frame
from raykiln.data.tiles import IGNORED, TILE, TILE_BYTES, TILE_SHAPE, TileLayout, Tiles, cut
from raykiln.errors import RaykilnError
from raykiln.images import read_image
from raykiln.runtime.progress import Bar, note
from raykiln.runtime.threads import run_parts

Array = TypeVar("Array", np.ndarray, Tensor)

# One pixel as one little-endian word, so that alpha is its top byte.
_WORD = np.dtype("<u4")
IGNORED_WORD = int.from_bytes(bytes(IGNORED), "little")
_FAINTEST = 1 << 24
_OPAQUE = 255 << 24
_DECODING_COPIES = 3
"""How many times its own size an image takes while it is being decoded."""


def is_ignored(rgba: Array) -> Array:
    """Which uint8 pixels (..., 4) a mask leaves out."""
    red, green, blue, alpha = (rgba[..., channel] == IGNORED[channel] for channel in range(4))
    return red & green & blue & alpha


def read_frame(frame: Frame) -> np.ndarray:
    """uint8 (H, W, 4) at the camera's size. Pixels that the mask leaves out are marked ignored."""
    image = np.ascontiguousarray(read_image(frame.image, frame.size))
    words = image.view(_WORD)[..., 0]
    words[words == IGNORED_WORD] = 0
    if frame.alpha_is_mask:
        words[:] = np.where(image[..., 3] >= OPAQUE_ENOUGH, words | _OPAQUE, IGNORED_WORD)
    if frame.mask:
        words[~frame.inside_mask()] = 0 if frame.mask_is_alpha else IGNORED_WORD
    return image


class PixelStore:
    """All the tiles if they fit in `memory_bytes`; otherwise a window on a cache on disk."""

    def __init__(self, frames: Sequence[Frame], memory_bytes: int) -> None:
        self.frames = tuple(frames)
        self._layout = TileLayout([frame.camera for frame in self.frames])
        self.tile_count = self._layout.count
        # Whether the subject may be in each tile, then whether each frame has transparency.
        self._flags = np.zeros(self.tile_count + len(self.frames), bool)
        self._covered, self._transparent = np.split(self._flags, [self.tile_count])
        self._largest_frame_tiles = int(np.diff(self._layout.starts).max(initial=1))
        self._decoding_bytes = _DECODING_COPIES * self._largest_frame_tiles * TILE_BYTES

        least_bytes = self._decoding_bytes + self._largest_frame_tiles * Tiles.BYTES_EACH
        if memory_bytes < least_bytes:
            raise RaykilnError(
                f"--memory is too small to load even one of these images: give at least "
                f"{math.ceil(least_bytes / 1e6)}MB, or raise --downscale."
            )
        spare = memory_bytes - self.tile_count * Tiles.BYTES_EACH
        self.is_resident = spare >= self._decoding_bytes
        """Whether every window is the same: all of the tiles."""
        self._source = self._load(spare) if self.is_resident else self._open_cache(memory_bytes)
        self.has_alpha = bool(self._transparent.any())

    def window(self, round_number: int) -> Tiles:
        """The tiles to train on in a round of steps, which should last about 0.1 s.

        They depend on `round_number` alone. The same object comes back until they change; the one
        before it is then overwritten.
        """
        return self._source if isinstance(self._source, Tiles) else self._source.at(round_number)

    def alpha_mask(self, frame_number: int) -> np.ndarray:
        """bool (rows, columns), at [y // 8, x // 8]: whether the subject may be in that tile."""
        covered = self._covered[self._layout.span(frame_number)]
        return covered.reshape(self._layout.grid(frame_number))

    def close(self) -> None:
        if isinstance(self._source, SlidingWindow):
            self._source.close()

    def _load(self, spare_bytes: int) -> Tiles:
        tiles = Tiles.empty(self.tile_count)
        with Bar("Loading images") as bar:
            self._decode(range(len(self.frames)), tiles.pixels, spare_bytes, bar)
        for span in map(self._layout.span, range(len(self.frames))):
            tiles.ids[span] = np.arange(span.start, span.stop)
            tiles.origins[span] = self._layout.origins(tiles.ids[span])
        return tiles

    def _open_cache(self, memory_bytes: int) -> SlidingWindow:
        blocks = block_count(self.tile_count, memory_bytes)
        cache = PixelCache(self.frames, self.tile_count, blocks, self._flags.nbytes)
        note(
            f"The images take {self.tile_count * Tiles.BYTES_EACH / 1e6:,.0f} MB, too much for "
            f"--memory, so they are read from a cache in {cache.path.parent}."
        )
        with cache.locked():
            if not cache.is_built():
                with cache.building() as file:
                    self._fill_cache(cache, file, memory_bytes)
            with cache.open() as file:
                cache.read_flags(file, self._flags)
            return SlidingWindow(cache, self._layout, memory_bytes)

    def _fill_cache(self, cache: PixelCache, file: BinaryIO, memory_bytes: int) -> None:
        """A batch of frames at a time, which leaves most of the budget to the decoders."""
        batch = max(
            memory_bytes // (1 + _DECODING_COPIES) // (self._largest_frame_tiles * TILE_BYTES), 1
        )
        buffer = np.empty((batch * self._largest_frame_tiles, *TILE_SHAPE), np.uint8)
        cuts = [*range(0, len(self.frames), batch), len(self.frames)]
        with Bar("Caching images") as bar:
            for start, stop in itertools.pairwise(cuts):
                first, end = map(int, self._layout.starts[[start, stop]])
                self._decode(range(start, stop), buffer, memory_bytes - buffer.nbytes, bar)
                cache.write_tiles(file, first, buffer[: end - first])
        cache.write_flags(file, self._flags)

    def _decode(self, numbers: range, tiles: np.ndarray, spare_bytes: int, bar: Bar) -> None:
        """Fill `tiles` from consecutive frames, decoding as many at once as memory allows."""
        decoders = threading.Semaphore(max(spare_bytes // self._decoding_bytes, 1))
        first = self._layout.starts[numbers.start]

        def decode(part: int) -> None:
            number = numbers[part]
            span = self._layout.span(number)
            own = tiles[span.start - first : span.stop - first]
            with decoders:
                cut(read_frame(self.frames[number]), own)
                self._covered[span], self._transparent[number] = _tile_flags(own)
            bar.update(number / len(self.frames))

        run_parts(decode, len(numbers))


def _tile_flags(tiles: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which tiles may show the subject, and whether any pixel is transparent."""
    words = tiles.view(_WORD).reshape(-1, TILE * TILE)
    ignored = words == IGNORED_WORD
    if ignored.any():  # anything may be behind a mask
        words = np.where(ignored, _OPAQUE, words)
    return words.max(1) >= _FAINTEST, bool(words.min() < _OPAQUE)
