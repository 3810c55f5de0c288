"""PLY, OBJ, STL and GLB, written straight from the arrays."""

import re
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from raykiln.outputs.mesh.gltf import write_glb
from raykiln.outputs.mesh.triangles import Mesh, Texture, face_normals
from raykiln.runs.files import replacing, write_bytes

_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
FORMAT_AXES = {".ply": np.eye(3), ".obj": _Y_UP, ".glb": _Y_UP, ".stl": np.eye(3)}
"""Each format's x, y and z, as rows in a frame of right, away and up. glTF states its own, and
the others are what Blender's importers assume."""

_ROWS_AT_ONCE = 1 << 16
_MATERIAL = """newmtl photos
Ka 0 0 0
Kd 1 1 1
Ks 0 0 0
illum 1
map_Kd {image}
"""


def write_mesh(path: Path, mesh: Mesh) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".obj" and isinstance(mesh.colours, Texture):
            library = _write_material(path, mesh.colours)
            file.write(f"mtllib {library}\nusemtl photos\n".encode())
        _WRITERS[suffix](file, mesh)


def _write_ply(file: BinaryIO, mesh: Mesh) -> None:
    assert isinstance(mesh.colours, np.ndarray)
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
    position = f"<f{mesh.vertices.itemsize}"
    file.write(_records((mesh.vertices, position), (mesh.normals, "<f4"), (mesh.colours, "u1")))
    file.write(_records((np.full((len(mesh.faces), 1), 3, "u1"), "u1"), (mesh.faces, "<i4")))


def _write_stl(file: BinaryIO, mesh: Mesh) -> None:
    count = len(mesh.faces)
    file.write(struct.pack("<80sI", b"raykiln", count))
    normals = face_normals(mesh.vertices, mesh.faces)
    corners = mesh.vertices[mesh.faces].reshape(count, 9)
    file.write(_records((normals, "<f4"), (corners, "<f4"), (np.zeros((count, 1), "<u2"), "<u2")))


def _records(*columns: tuple[np.ndarray, str]) -> memoryview:
    """The rows of some tables (N, ·), side by side and packed, each table as the type given."""
    fields = [(str(n), kind, values.shape[1:]) for n, (values, kind) in enumerate(columns)]
    records = np.empty(len(columns[0][0]), fields)
    for number, (values, _) in enumerate(columns):
        records[str(number)] = values
    return records.data


def _write_obj(file: BinaryIO, mesh: Mesh) -> None:
    def write_lines(line: str, *columns: np.ndarray) -> None:
        for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
            rows = np.hstack([column[start : start + _ROWS_AT_ONCE] for column in columns])
            file.write((line * len(rows) % tuple(rows.ravel().tolist())).encode())

    position = 3 * (" %.15g" if mesh.is_double else " %.9g")
    numbers = mesh.faces + 1
    if isinstance(mesh.colours, Texture):
        u, v = np.hsplit(mesh.colours.coordinates, 2)
        write_lines(f"v{position}\n", mesh.vertices)
        write_lines("vt %.6f %.6f\n", u, 1 - v)  # OBJ's v runs upwards
        corner = " %d/%d/%d"
        references = [numbers, mesh.colours.faces + 1, numbers]
    else:
        assert mesh.colours is not None
        write_lines(f"v{position} %.4f %.4f %.4f\n", mesh.vertices, mesh.colours / np.float32(255))
        corner = " %d//%d"
        references = [numbers, numbers]
    write_lines("vn %.5f %.5f %.5f\n", mesh.normals)
    write_lines(f"f{3 * corner}\n", *(table[:, k, None] for k in range(3) for table in references))


def _write_material(path: Path, texture: Texture) -> str:
    """Write the two files that go with an OBJ, and give the name of the .mtl."""
    # In these files a space ends a name, # starts a comment, and a leading - is an option.
    stem = re.sub(r"[\s#\\]|^-", "_", path.stem)
    image = path.with_name(f"{stem}_texture.jpg")
    library = path.with_name(f"{stem}.mtl")
    write_bytes(image, texture.jpeg())
    write_bytes(library, _MATERIAL.format(image=image.name).encode())
    return library.name


_WRITERS = {".ply": _write_ply, ".obj": _write_obj, ".glb": write_glb, ".stl": _write_stl}
