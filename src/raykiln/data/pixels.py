"""The pixels of the training views: decoded once, to uint8, within a memory budget."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from torch import Tensor

from raykiln.data.scene import Frame
from raykiln.data.tiles import IGNORED, TILE, TileLayout, Tiles, cut
from raykiln.images import read_image
from raykiln.runtime.progress import Bar
from raykiln.runtime.threads import run_parts

Array = TypeVar("Array", np.ndarray, Tensor)

# One pixel as one little-endian word, so that alpha is its top byte.
_WORD = np.dtype("<u4")
_IGNORED_WORD = int.from_bytes(bytes(IGNORED), "little")
_FAINTEST, _OPAQUE = 1 << 24, 255 << 24


def is_ignored(rgba: Array) -> Array:
    """Which uint8 pixels (..., 4) a mask leaves out."""
    red, green, blue, alpha = (rgba[..., channel] == IGNORED[channel] for channel in range(4))
    return red & green & blue & alpha


def read_frame(frame: Frame) -> np.ndarray:
    """uint8 (H, W, 4) at the camera's size. Pixels where the mask is dark are marked ignored."""
    size = frame.camera.width, frame.camera.height
    image = np.ascontiguousarray(read_image(frame.image, size))
    words = image.view(_WORD)[..., 0]
    words[words == _IGNORED_WORD] = 0
    if frame.mask:
        red, green, blue, alpha = np.moveaxis(read_image(frame.mask, size), -1, 0)
        shown = np.minimum(np.maximum(np.maximum(red, green), blue), alpha)
        # Against its own brightest value, since masks are also saved as 0 and 1.
        words[shown <= shown.max() // 2] = _IGNORED_WORD
    return image


class PixelStore:
    def __init__(self, frames: Sequence[Frame], memory_bytes: int) -> None:
        self.frames = tuple(frames)
        self._layout = TileLayout([frame.camera for frame in self.frames])
        self.tile_count = self._layout.count
        self._covered = np.empty(self.tile_count, bool)
        self._tiles = Tiles.empty(self.tile_count)
        with Bar("Loading images") as bar:

            def load(number: int) -> bool:
                span = self._layout.span(number)
                self._tiles.ids[span] = np.arange(span.start, span.stop)
                self._tiles.origins[span] = self._layout.origins(self._tiles.ids[span])
                bar.update(number / len(self.frames))
                return self._decode(number, self._tiles.pixels[span])

            self.has_alpha = any(run_parts(load, len(self.frames)))

    def _decode(self, number: int, tiles: np.ndarray) -> bool:
        """Fill one frame's tiles, and say whether it is transparent anywhere."""
        cut(read_frame(self.frames[number]), tiles)
        words = tiles.view(_WORD).reshape(-1, TILE * TILE)
        ignored = words == _IGNORED_WORD
        self._covered[self._layout.span(number)] = ((words >= _FAINTEST) | ignored).any(1)
        return bool(((words < _OPAQUE) & ~ignored).any())

    def alpha_mask(self, frame_number: int) -> np.ndarray:
        """bool (rows, columns), at [y // 8, x // 8]: whether the subject may be in that tile."""
        span, grid = self._layout.span(frame_number), self._layout.grid(frame_number)
        return self._covered[span].reshape(grid)

    def window(self, turn: int) -> Tiles:
        """The tiles to train on during a turn, which should last about 0.1 s."""
        return self._tiles

    def close(self) -> None:
        pass
