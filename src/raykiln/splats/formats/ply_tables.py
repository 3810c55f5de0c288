"""The PLY container: a text header, then a table for each element that it lists."""

import io
import re
import textwrap
from dataclasses import dataclass

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from raykiln.splats.formats.contents import (
    Contents,
    UnreadableError,
    require_bytes,
    require_count,
)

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
_SIZED_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_END_OF_HEADER = re.compile(rb"^end_header\r?\n", re.MULTILINE)
_MAX_HEADER_BYTES = 1_000_000
_ANTIALIASED = "SplatRenderMode: mip", "antialiased 1"
_RECORD = "raykiln "
_COMMENT_WIDTH = 900
"""Open3D's reader refuses a line of over 1,024 characters."""


@dataclass(frozen=True)
class Ply:
    tables: dict[str, np.ndarray]
    """For each element, an array of records with a field for each property."""
    comments: list[str]

    @property
    def antialiased(self) -> bool:
        return any(mark in self.comments for mark in _ANTIALIASED)

    @property
    def record(self) -> str | None:
        pieces = [text.removeprefix(_RECORD) for text in self.comments if text.startswith(_RECORD)]
        return "".join(pieces) or None

    def properties(self, element: str) -> tuple[str, ...]:
        return self.tables[element].dtype.names or () if element in self.tables else ()

    def columns(self, element: str, names: list[str]) -> np.ndarray:
        """(rows, names)"""
        if missing := [name for name in names if name not in self.properties(element)]:
            raise UnreadableError(f"lacks the {element} property {missing[0]}")
        return structured_to_unstructured(self.tables[element][names])


@dataclass(frozen=True)
class _Element:
    name: str
    rows: int
    properties: list[tuple[str, str]]


def read_ply(data: bytes) -> Ply:
    end = _END_OF_HEADER.search(data, 0, _MAX_HEADER_BYTES)
    if end is None:
        raise UnreadableError("is cut short within its PLY header")
    encoding, elements, comments = _parse_header(data[: end.start()].decode("latin-1"))
    count = next((element.rows for element in elements if element.name == "vertex"), 0)
    require_count(count)
    try:
        layouts = [np.dtype(element.properties) for element in elements]
        if encoding == "ascii":
            tables = _read_text(data[end.end() :], elements, layouts)
        else:
            layouts = [layout.newbyteorder(_BYTE_ORDERS[encoding]) for layout in layouts]  # type: ignore[arg-type]
            sizes = [e.rows * layout.itemsize for e, layout in zip(elements, layouts, strict=True)]
            require_bytes(count, end.end() + sum(sizes), len(data))
            tables = {
                element.name: np.frombuffer(data, layout, element.rows, end.end() + sum(sizes[:n]))
                for n, (element, layout) in enumerate(zip(elements, layouts, strict=True))
            }
    except ValueError as error:
        raise UnreadableError(f"is a damaged PLY file ({error})") from error
    return Ply(tables, comments)


def _parse_header(header: str) -> tuple[str, list[_Element], list[str]]:
    encoding = ""
    elements: list[_Element] = []
    comments = []
    for line in header.split("\n")[1:]:
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["comment" | "obj_info", *words]:
                comments.append(" ".join(words))
            case ["element", name, rows] if re.fullmatch("[0-9]{1,18}", rows) and encoding:
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", *_] if elements:
                if elements[-1].rows:
                    raise UnreadableError("is a mesh, not Gaussian splats")
            case ["property", kind, name] if elements and kind in (*_TYPES, *_SIZED_TYPES):
                elements[-1].properties.append((name, _TYPES.get(kind, kind)))
            case [_, *_]:
                raise UnreadableError(f"has a line that no PLY header may have: {line[:60]!r}")
    return encoding, [element for element in elements if element.properties], comments


def _read_text(
    body: bytes, elements: list[_Element], layouts: list[np.dtype]
) -> dict[str, np.ndarray]:
    lines = io.BytesIO(body).readlines()
    tables = {}
    for element, layout in zip(elements, layouts, strict=True):
        if len(lines) < element.rows:
            raise UnreadableError(f"is cut short: it has {len(lines):,} of {element.rows:,} rows")
        if element.rows:
            tables[element.name] = np.loadtxt(lines[: element.rows], layout, ndmin=1)
        lines = lines[element.rows :]
    return tables


def encode_tables(contents: Contents, tables: dict[str, tuple[list[str], np.ndarray]]) -> bytes:
    """`tables` has, for each element, its properties' names and an array (rows, properties)."""
    lines = ["ply", "format binary_little_endian 1.0"]
    if contents.splats.antialiased:
        lines.append(f"comment {_ANTIALIASED[0]}")
    pieces = textwrap.wrap(contents.record or "", _COMMENT_WIDTH, break_on_hyphens=False)
    lines += [f"comment {_RECORD}{piece}" for piece in pieces]
    for element, (names, table) in tables.items():
        kind = next(kind for kind, code in _TYPES.items() if table.dtype == code)
        lines.append(f"element {element} {len(table)}")
        lines += [f"property {kind} {name}" for name in names]
    header = "\n".join([*lines, "end_header\n"]).encode("ascii")
    return b"".join([header, *(np.ascontiguousarray(table).data for _, table in tables.values())])
