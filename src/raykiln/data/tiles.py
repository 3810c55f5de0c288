"""Images cut into 8×8 tiles, the unit in which pixels are stored and sampled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raykiln.geometry.camera import Camera

TILE = 8
TILE_SHAPE = (TILE, TILE, 4)
TILE_BYTES = TILE * TILE * 4

IGNORED = (255, 0, 255, 0)
"""Marks a pixel that a mask leaves out. At alpha 0 no real pixel needs a colour."""


@dataclass(frozen=True, eq=False)
class Tiles:
    pixels: np.ndarray
    """uint8 (N, 8, 8, 4), with straight alpha."""
    origins: np.ndarray
    """int32 (N, 3): the frame's number, and the x and y of the top left pixel."""
    ids: np.ndarray
    """int64 (N,): each tile's number in the whole data set."""

    BYTES_EACH = TILE_BYTES + 3 * 4 + 8

    @classmethod
    def empty(cls, count: int) -> "Tiles":
        pixels = np.empty((count, *TILE_SHAPE), np.uint8)
        return cls(pixels, np.empty((count, 3), np.int32), np.empty(count, np.int64))


class TileLayout:
    """Numbers the tiles of many images: frame by frame, then row by row.

    The last tile of a row or a column overlaps its neighbour, so that none hangs over the edge.
    """

    def __init__(self, cameras: Sequence[Camera]) -> None:
        self._sizes = np.array([(c.width, c.height) for c in cameras], np.int64).reshape(-1, 2)
        self._grids = -(-self._sizes // TILE)
        self.starts = np.concatenate([[0], self._grids.prod(1).cumsum()])
        """(frames + 1,): the number of each frame's first tile."""
        self.count = int(self.starts[-1])

    def span(self, frame: int) -> slice:
        return slice(int(self.starts[frame]), int(self.starts[frame + 1]))

    def grid(self, frame: int) -> tuple[int, int]:
        """Rows and columns of tiles."""
        columns, rows = self._grids[frame]
        return int(rows), int(columns)

    def origins(self, ids: np.ndarray) -> np.ndarray:
        frames = np.searchsorted(self.starts, ids, side="right") - 1
        row, column = np.divmod(ids - self.starts[frames], self._grids[frames, 0])
        last_x, last_y = np.maximum(self._sizes - TILE, 0).T
        x, y = np.minimum(column * TILE, last_x[frames]), np.minimum(row * TILE, last_y[frames])
        return np.stack([frames, x, y], axis=1, dtype=np.int32)


def cut(image: np.ndarray, tiles: np.ndarray) -> None:
    """Fill `tiles` (N, 8, 8, 4) from an image (H, W, 4), in the order of TileLayout."""
    if min(image.shape[:2]) < TILE:
        padded = np.full((*np.maximum(image.shape[:2], TILE), 4), IGNORED, np.uint8)
        padded[: image.shape[0], : image.shape[1]] = image
        image = padded
    height, width = image.shape[:2]
    grid = tiles.reshape(-(-height // TILE), -(-width // TILE), TILE, TILE * 4)
    for rows, y in _strips(height):
        for columns, x in _strips(width):
            part = image[y, x]
            part = part.reshape(len(part) // TILE, TILE, -1, TILE * 4)
            grid[rows, columns] = part.swapaxes(1, 2)


def _strips(length: int) -> list[tuple[slice, slice]]:
    """Along one axis, (tiles, pixels) of the whole tiles and of the one that overlaps."""
    whole = length // TILE
    strips = [(slice(whole), slice(whole * TILE))]
    return [*strips, (slice(whole, None), slice(-TILE, None))] if length % TILE else strips
