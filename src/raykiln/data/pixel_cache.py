"""Decoded tiles in a file, for a data set that is larger than the memory budget.

With B blocks, tile i is number i // B of block i % B. Each block is thus one contiguous read
that samples all the images evenly. After the blocks come the store's flags.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

import filelock
import numpy as np

from raykiln.data.scene import Frame
from raykiln.data.tiles import TILE_BYTES
from raykiln.errors import RaykilnError
from raykiln.runs.files import replacing
from raykiln.runtime.cache import cache_folder

FORMAT_VERSION = 2
OTHER_CACHES_KEPT = 2
_ANY_FINGERPRINT = "[0-9a-f]" * 32


def _fingerprint(frames: Sequence[Frame], blocks: int) -> str:
    digest = hashlib.sha256(repr((FORMAT_VERSION, blocks)).encode())
    for frame in frames:
        masking = frame.mask_marks_ignored, frame.mask_orientation
        transparency = frame.mask_is_alpha, frame.alpha_is_mask
        digest.update(repr((frame.size, masking, transparency)).encode())
        for path in filter(None, (frame.image, frame.mask)):
            try:
                stat = path.stat()
            except OSError as error:
                raise RaykilnError(f"Cannot read the image {path}: {error.strerror}.") from error
            # The change time also gives away a file that was replaced with its date preserved.
            facts = str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            digest.update(repr(facts).encode())
    return digest.hexdigest()[:32]


class PixelCache:
    def __init__(self, frames: Sequence[Frame], tiles: int, blocks: int, flag_bytes: int) -> None:
        self.blocks = blocks
        self.block_tiles = -(-tiles // blocks)
        self.path = cache_folder("pixels") / f"{_fingerprint(frames, blocks)}.tiles"
        self._flags_at = blocks * self.block_tiles * TILE_BYTES
        self._size = self._flags_at + flag_bytes

    def is_built(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == self._size

    def open(self) -> BinaryIO:
        with suppress(OSError):
            os.utime(self.path)  # eviction goes by this date
        return self.path.open("rb")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Processes that train side by side wait for one of them to build the cache."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.path.parent / ".lock"):
                yield
        except OSError as error:
            raise self._refusal(error.strerror or str(error)) from error

    @contextmanager
    def building(self) -> Iterator[BinaryIO]:
        """The file to write, under the lock. It takes its name only once it is complete."""
        self._make_room()
        with replacing(self.path, own=True) as partial:
            try:
                with partial.open("wb") as file:
                    yield file
            except OSError as error:
                raise self._refusal(error.strerror or str(error)) from error

    def _refusal(self, cause: str) -> RaykilnError:
        return RaykilnError(
            f"Cannot keep {self._size / 1e6:,.0f} MB of decoded images in {self.path.parent}: "
            f"{cause}. Set RAYKILN_CACHE to another folder, or raise --memory or --downscale."
        )

    def _make_room(self) -> None:
        """Delete what a killed build left, and the caches that were used longest ago."""
        folder = self.path.parent
        for leftover in [self.path, *folder.glob(f".{_ANY_FINGERPRINT}.partial.tiles")]:
            leftover.unlink(missing_ok=True)
        caches = folder.glob(f"{_ANY_FINGERPRINT}.tiles")
        others = sorted(caches, key=lambda path: path.stat().st_mtime_ns)
        if shutil.disk_usage(folder).free + sum(p.stat().st_size for p in others) < self._size:
            raise self._refusal(os.strerror(errno.ENOSPC))
        while others and (
            len(others) > OTHER_CACHES_KEPT or shutil.disk_usage(folder).free < self._size
        ):
            with suppress(PermissionError):  # on Windows, while another process reads it
                others.pop(0).unlink()

    def write_tiles(self, file: BinaryIO, first: int, tiles: np.ndarray) -> None:
        """Deal out consecutive tiles, numbered from `first`, with one write for each block."""
        for offset in range(min(self.blocks, len(tiles))):
            place, block = divmod(first + offset, self.blocks)
            file.seek((block * self.block_tiles + place) * TILE_BYTES)
            file.write(np.ascontiguousarray(tiles[offset :: self.blocks]).data)

    def write_flags(self, file: BinaryIO, flags: np.ndarray) -> None:
        file.seek(self._flags_at)
        file.write(flags.data)

    def read_block(self, file: BinaryIO, block: int, tiles: np.ndarray) -> None:
        self._read(file, block * self.block_tiles * TILE_BYTES, tiles)

    def read_flags(self, file: BinaryIO, flags: np.ndarray) -> None:
        self._read(file, self._flags_at, flags)

    def _read(self, file: BinaryIO, offset: int, target: np.ndarray) -> None:
        file.seek(offset)
        if file.readinto(target.data) != target.nbytes:  # type: ignore[attr-defined]
            raise RaykilnError(f"{self.path} was cut short while in use. Run the command again.")
