"""The positions in a PLY point cloud, such as nerfstudio keeps its sparse points in."""

import itertools
from pathlib import Path
from typing import BinaryIO

import numpy as np

from raykiln.errors import RaykilnError

_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_MAX_HEADER_LINES = 1000


def read_ply_points(path: Path) -> np.ndarray:
    """(N, 3)"""
    try:
        with path.open("rb") as file:
            encoding, count, record = _read_header(file)
            if encoding == "ascii":
                table = np.loadtxt(itertools.islice(file, count), record, ndmin=1)
            else:
                table = np.memmap(path, record, "r", file.tell(), count)
        return np.stack([table[axis] for axis in "xyz"], axis=1).astype(np.float64)
    except OSError as error:
        raise RaykilnError(f"Cannot read {path}: {error.strerror}.") from error
    except EOFError as error:
        raise RaykilnError(
            f"{path} has no PLY header: ASCII lines that end in a line feed, and list the "
            "vertices first."
        ) from error
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise RaykilnError(f"{path} is cut short, or is not a PLY point cloud.") from error


def _read_header(file: BinaryIO) -> tuple[str, int, np.dtype]:
    """The encoding, and the count and layout of the vertices, which must come first."""
    encoding = ""
    elements = []
    columns = []
    for _ in range(_MAX_HEADER_LINES):
        match file.readline(1000).decode("latin-1").split():
            case ["format", encoding, _]:
                pass
            case ["element", name, count]:
                elements.append((name, int(count)))
            case ["property", kind, name] if len(elements) == 1:
                columns.append((name, _TYPES.get(kind, kind)))
            case ["end_header"] if elements and elements[0][0] == "vertex":
                record = np.dtype(columns).newbyteorder(_BYTE_ORDERS[encoding])  # type: ignore[arg-type]
                return encoding, elements[0][1], record
    raise EOFError
