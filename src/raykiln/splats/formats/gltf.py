"""Binary glTF with the KHR_gaussian_splatting extension: points, with an attribute a parameter."""

import json
import math
import struct

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.splats.formats.contents import Contents
from raykiln.splats.rounding import Rounding

_EXTENSION = "KHR_gaussian_splatting"
_GL_POINTS = 0
_GL_FLOAT = 5126
_GL_ARRAY_BUFFER = 34962
_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}


def encode_gltf(contents: Contents, rounding: Rounding) -> bytes:
    splats = contents.splats
    opacities = splats.opacity_logits.sigmoid()[:, None]
    srgb = (0.5 + CONSTANT_TERM * splats.sh[:, 0]).clamp(0, 1)
    linear = torch.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    attributes = {
        "POSITION": splats.means,
        "COLOR_0": torch.cat([linear, opacities], 1),  # for programs that draw only points
        f"{_EXTENSION}:ROTATION": splats.rotations.roll(-1, 1),
        f"{_EXTENSION}:SCALE": splats.log_scales.exp(),
        f"{_EXTENSION}:OPACITY": opacities,
    }
    for term, coefficients in enumerate(splats.sh.unbind(1)):
        degree = math.isqrt(term)
        attributes[f"{_EXTENSION}:SH_DEGREE_{degree}_COEF_{term - degree**2}"] = coefficients
    arrays = [np.ascontiguousarray(values.numpy(), "<f4") for values in attributes.values()]

    starts = np.cumsum([0, *(array.nbytes for array in arrays)]).tolist()
    views = [
        {"buffer": 0, "byteOffset": start, "byteLength": array.nbytes, "target": _GL_ARRAY_BUFFER}
        for start, array in zip(starts, arrays, strict=False)
    ]
    floats = {"componentType": _GL_FLOAT, "count": len(splats)}
    accessors: list[dict[str, object]] = [
        {"bufferView": number, "type": _TYPES[array.shape[1]], **floats}
        for number, array in enumerate(arrays)
    ]
    accessors[0] |= {"min": arrays[0].min(0).tolist(), "max": arrays[0].max(0).tolist()}
    primitive = {
        "mode": _GL_POINTS,
        "attributes": {name: number for number, name in enumerate(attributes)},
        "extensions": {_EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
        "extras": {"antialiased": splats.antialiased},
    }
    document = {
        "asset": {"version": "2.0", "generator": "raykiln"},
        "extensionsUsed": [_EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0], "extras": {"raykiln": json.loads(contents.record or "null")}}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": starts[-1]}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    total = 12 + 8 + len(text) + 8 + starts[-1]
    if total >= 2**32:
        raise RaykilnError("These splats are over GLB's limit of 4 GB. Give --max-size 4GB.")
    head = struct.pack("<4sIII4s", b"glTF", 2, total, len(text), b"JSON")
    binary_head = struct.pack("<I4s", starts[-1], b"BIN\0")
    return b"".join([head, text, binary_head, *(array.data for array in arrays)])
