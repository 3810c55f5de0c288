"""A mesh as binary glTF 2.0."""

import json
import struct
from typing import Any, BinaryIO

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.outputs.mesh.triangles import Mesh, Texture

_POINTS = 0
_TRIANGLES = 4
_UNSIGNED_INT = 5125
_FLOAT = 5126
_ARRAY_BUFFER = 34962
_ELEMENT_ARRAY_BUFFER = 34963
_LINEAR = 9729
_LINEAR_MIPMAP_LINEAR = 9987
_CLAMP_TO_EDGE = 33071
_UNLIT = "KHR_materials_unlit"


class _Buffer:
    """The binary chunk, with the views and accessors that describe it."""

    def __init__(self) -> None:
        self.parts: list[memoryview] = []
        self.length = 0
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def add_view(self, content: memoryview, **details: Any) -> int:
        self.views.append(
            {"buffer": 0, "byteOffset": self.length, "byteLength": content.nbytes, **details}
        )
        padding = bytes(-content.nbytes % 4)
        self.parts += [content, memoryview(padding)]
        self.length += content.nbytes + len(padding)
        return len(self.views) - 1

    def add_attribute(self, values: np.ndarray, **details: Any) -> int:
        view = self.add_view(np.ascontiguousarray(values, "<f4").data, target=_ARRAY_BUFFER)
        count, width = values.shape
        return self._add_accessor(view, _FLOAT, f"VEC{width}", count, details)

    def add_indices(self, faces: np.ndarray) -> int:
        view = self.add_view(np.ascontiguousarray(faces, "<i4").data, target=_ELEMENT_ARRAY_BUFFER)
        return self._add_accessor(view, _UNSIGNED_INT, "SCALAR", faces.size, {})

    def _add_accessor(
        self, view: int, component: int, kind: str, count: int, details: dict[str, Any]
    ) -> int:
        accessor = {"bufferView": view, "componentType": component, "type": kind, "count": count}
        self.accessors.append(accessor | details)
        return len(self.accessors) - 1


def write_glb(file: BinaryIO, mesh: Mesh) -> None:
    buffer = _Buffer()
    node: dict[str, Any] = {"mesh": 0}
    positions = mesh.vertices
    normals = mesh.normals
    faces = mesh.faces
    if mesh.is_double:  # glTF's positions are float32, but a node's translation is text
        node["translation"] = positions.mean(0).tolist()
        positions = (positions - node["translation"]).astype(np.float32)
    if isinstance(mesh.colours, Texture):  # a vertex has one place in the texture, so seams double
        owners = np.zeros(len(mesh.colours.coordinates), np.int32)
        owners[mesh.colours.faces] = faces
        positions = positions[owners]
        normals = normals[owners]
        faces = mesh.colours.faces

    extent = {"min": positions.min(0).tolist(), "max": positions.max(0).tolist()}
    attributes = {
        "POSITION": buffer.add_attribute(positions, **extent),
        "NORMAL": buffer.add_attribute(normals),
    }
    # The colours already hold the scene's lighting. A reader that cannot draw a material unlit
    # gets a matt one, in place of glTF's default of bare metal.
    surface: dict[str, Any] = {"metallicFactor": 0, "roughnessFactor": 1}
    material = {"pbrMetallicRoughness": surface, "doubleSided": True, "extensions": {_UNLIT: {}}}
    texturing = {}
    if isinstance(mesh.colours, Texture):
        attributes["TEXCOORD_0"] = buffer.add_attribute(mesh.colours.coordinates)
        surface["baseColorTexture"] = {"index": 0}
        texturing = _texturing(buffer.add_view(memoryview(mesh.colours.jpeg())))
    elif mesh.colours is not None:
        attributes["COLOR_0"] = buffer.add_attribute(_linear(mesh.colours))
    primitive = {"attributes": attributes, "material": 0, "mode": _POINTS}
    if len(faces):
        primitive |= {"indices": buffer.add_indices(faces), "mode": _TRIANGLES}

    document = {
        "asset": {"version": "2.0", "generator": "raykiln"},
        "extensionsUsed": [_UNLIT],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [node],
        "meshes": [{"primitives": [primitive]}],
        "materials": [material],
        **texturing,
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": buffer.length}],
    }
    _write_chunks(file, json.dumps(document).encode(), buffer)


def _linear(colours: np.ndarray) -> np.ndarray:
    """glTF's vertex colours are not sRGB."""
    levels = np.arange(256, dtype="<f4") / 255
    return np.where(levels < 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)[colours]


def _texturing(image_view: int) -> dict[str, Any]:
    filters = {"magFilter": _LINEAR, "minFilter": _LINEAR_MIPMAP_LINEAR}
    return {
        "images": [{"bufferView": image_view, "mimeType": "image/jpeg"}],
        "samplers": [{**filters, "wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE}],
        "textures": [{"sampler": 0, "source": 0}],
    }


def _write_chunks(file: BinaryIO, text: bytes, buffer: _Buffer) -> None:
    text += b" " * (-len(text) % 4)
    total = 12 + 8 + len(text) + 8 + buffer.length
    if total >= 2**32:
        raise RaykilnError("This mesh is over GLB's limit of 4 GB. Write it as a .ply file.")
    file.write(struct.pack("<4sIII4s", b"glTF", 2, total, len(text), b"JSON") + text)
    file.write(struct.pack("<I4s", buffer.length, b"BIN\0"))
    file.writelines(buffer.parts)
