"""Reads the arrays of an .npz that nobody vouches for. Nothing is unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from raykiln.errors import RaykilnError

MAX_UNPACKED_BYTES = 8_000_000_000

_KINDS = {"f": "floats", "iu": "integers", "u": "unsigned integers", "US": "text"}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def side_file_of(tree: Path) -> Path:
    """Where volrend looks for the poses that tell it that a tree is in NDC."""
    return tree.with_name(f"{tree.stem}_poses_bounds.npy")


class Archive:
    def __init__(self, path: Path, file: zipfile.ZipFile) -> None:
        self.path = path
        self._file = file
        self._members = {member.filename.removesuffix(".npy"): member for member in file.infolist()}
        unpacked = sum(member.file_size for member in self._members.values())
        if unpacked > MAX_UNPACKED_BYTES:
            raise RaykilnError(
                f"{path} would unpack to {unpacked / 1e9:.1f} GB, "
                f"over the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB."
            )

    def __contains__(self, key: str) -> bool:
        return key in self._members

    @property
    def is_foreign(self) -> bool:
        """Whether another tool wrote it."""
        return "format_version" not in self

    @property
    def needs_side_file(self) -> bool:
        """raykiln's own trees say all, so a side file that is left over cannot mislead."""
        return self.is_foreign and side_file_of(self.path).is_file()

    def fault(self, key: str, problem: str) -> RaykilnError:
        return RaykilnError(f"{self.path} is not a usable octree: `{key}` {problem}.")

    def read(self, key: str, kinds: str, shape: tuple[int | None, ...]) -> np.ndarray:
        """An array of one of NumPy's dtype `kinds`. In `shape`, None is any length."""
        if key not in self:
            raise self.fault(key, "is missing")
        try:
            with self._file.open(self._members[key]) as stream:
                oldest = npy.read_magic(stream) == (1, 0)
                header = npy.read_array_header_1_0 if oldest else npy.read_array_header_2_0
                found, _, dtype = header(stream)
                self._check_header(key, kinds, shape, dtype, found)
                stream.seek(0)
                array = npy.read_array(stream, allow_pickle=False)
        except _DAMAGE as error:
            raise self.fault(key, f"is damaged ({error})") from error
        return np.asarray(array, dtype.newbyteorder("="), order="C")

    def read_finite(
        self, key: str, shape: tuple[int | None, ...], dtype: type = np.float32
    ) -> np.ndarray:
        """With no NaN or infinity, even as float32."""
        array = self.read(key, "f", shape)
        if not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise self.fault(key, "holds a value that is not finite")
        return array.astype(dtype)

    def _check_header(
        self, key: str, kinds: str, shape: tuple[int | None, ...], dtype: np.dtype, found: tuple
    ) -> None:
        if dtype.kind not in kinds:
            raise self.fault(key, f"must hold {_KINDS[kinds]}, not {dtype}")
        if len(found) != len(shape) or any(
            wanted not in (None, length) for wanted, length in zip(shape, found, strict=True)
        ):
            raise self.fault(key, f"must have shape {shape}, not {found}".replace("None", "n"))
        if math.prod(found) * dtype.itemsize > self._members[key].file_size:
            raise self.fault(key, f"is too short for its shape {found}")


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        file = zipfile.ZipFile(path)
    except OSError as error:
        raise RaykilnError(f"Cannot read {path}: {error.strerror}.") from error
    except _DAMAGE as error:
        raise RaykilnError(f"{path} is not an .npz archive, or is cut short.") from error
    with file:
        yield Archive(path, file)
