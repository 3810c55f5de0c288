"""PLY, OBJ and GLB, each with normals and vertex colours, written straight from the arrays."""

import json
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.outputs.mesh.triangles import Mesh
from raykiln.runs.files import replacing

_ROWS_AT_ONCE = 1 << 16
_GL_POINTS, _GL_TRIANGLES, _GL_UNSIGNED_INT, _GL_FLOAT = 0, 4, 5125, 5126
_GL_ARRAY_BUFFER, _GL_ELEMENT_ARRAY_BUFFER = 34962, 34963


def _write_ply(file: BinaryIO, mesh: Mesh) -> None:
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(mesh.vertices)}",
        *(f"property {'double' if mesh.is_double else 'float'} {name}" for name in "xyz"),
        *(f"property float {name}" for name in ("nx", "ny", "nz")),
        *(f"property uchar {name}" for name in ("red", "green", "blue")),
    ]
    if len(mesh.faces):
        header += [f"element face {len(mesh.faces)}", "property list uchar int vertex_indices"]
    file.write("\n".join([*header, "end_header\n"]).encode())
    vertices = np.empty(len(mesh.vertices), f"3<f{mesh.vertices.itemsize}, 3<f4, 3u1")
    vertices["f0"], vertices["f1"], vertices["f2"] = mesh.vertices, mesh.normals, mesh.colours
    faces = np.empty(len(mesh.faces), "u1, 3<i4")
    faces["f0"], faces["f1"] = 3, mesh.faces
    file.write(vertices.data)
    file.write(faces.data)


def _write_obj(file: BinaryIO, mesh: Mesh) -> None:
    def write_lines(line: str, *columns: np.ndarray) -> None:
        for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
            rows = np.hstack([column[start : start + _ROWS_AT_ONCE] for column in columns])
            file.write((line * len(rows) % tuple(rows.ravel().tolist())).encode())

    position = "%.15g " if mesh.is_double else "%.9g "
    write_lines(f"v {3 * position}%.4f %.4f %.4f\n", mesh.vertices, mesh.colours / np.float32(255))
    write_lines("vn %.5f %.5f %.5f\n", mesh.normals)
    first, second, third = np.hsplit(mesh.faces + 1, 3)
    write_lines("f %d//%d %d//%d %d//%d\n", first, first, second, second, third, third)


def _write_glb(file: BinaryIO, mesh: Mesh) -> None:
    levels = np.arange(256, dtype="<f4") / 255  # glTF's vertex colours are linear
    linear = np.where(levels < 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    node: dict[str, Any] = {"mesh": 0}
    positions = mesh.vertices
    if mesh.is_double:  # glTF's positions are float32, but a node's translation is text
        node["translation"] = positions.mean(0).tolist()
        positions = (positions - node["translation"]).astype(np.float32)
    arrays = [positions, mesh.normals, linear[mesh.colours]]
    accessors: list[dict[str, Any]] = [
        {"bufferView": number, "componentType": _GL_FLOAT, "type": "VEC3", "count": len(array)}
        for number, array in enumerate(arrays)
    ]
    accessors[0] |= {"min": positions.min(0).tolist(), "max": positions.max(0).tolist()}
    primitive = {"attributes": {"POSITION": 0, "NORMAL": 1, "COLOR_0": 2}, "mode": _GL_POINTS}
    if len(mesh.faces):
        arrays.append(mesh.faces)
        indices = {"componentType": _GL_UNSIGNED_INT, "type": "SCALAR", "count": mesh.faces.size}
        accessors.append({"bufferView": 3, **indices})
        primitive |= {"indices": 3, "mode": _GL_TRIANGLES}

    views, length = [], 0
    for array in arrays:
        target = _GL_ELEMENT_ARRAY_BUFFER if array is mesh.faces else _GL_ARRAY_BUFFER
        views.append(
            {"buffer": 0, "byteOffset": length, "byteLength": array.nbytes, "target": target}
        )
        length += array.nbytes
    document = {
        "asset": {"version": "2.0", "generator": "raykiln"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [node],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": length}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    total = 12 + 8 + len(text) + 8 + length
    if total >= 2**32:
        raise RaykilnError("This mesh is over GLB's limit of 4 GB. Write it as a .ply file.")
    file.write(struct.pack("<4sIII4s", b"glTF", 2, total, len(text), b"JSON") + text)
    file.write(struct.pack("<I4s", length, b"BIN\0"))
    for array in arrays:
        file.write(np.ascontiguousarray(array).data)


WRITERS = {".ply": _write_ply, ".obj": _write_obj, ".glb": _write_glb}
UP_AXES = {".ply": (0.0, 0.0, 1.0), ".obj": (0.0, 1.0, 0.0), ".glb": (0.0, 1.0, 0.0)}
"""glTF states its own; the others are what Blender's importers assume."""


def write_mesh(path: Path, mesh: Mesh) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        WRITERS[path.suffix.lower()](file, mesh)
