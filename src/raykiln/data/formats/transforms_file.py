"""One transforms file, as Blender scripts, instant-ngp and nerfstudio write it."""

import math
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raykiln.data.formats.listing import SUPPORTED_LENSES, Intrinsics, from_opengl
from raykiln.errors import RaykilnError
from raykiln.geometry.lenses import Lens
from raykiln.geometry.rigid import rigid_pose
from raykiln.runs.files import parse_json, read_text

Fields = Mapping[str, Any]

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_NERFSTUDIO_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")
_OPENCV_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_UNSUPPORTED_TERMS = ("s1", "s2", "s3", "s4", "sx1", "sy1")
"""Those of a thin prism."""
_FOCAL_KEYS = ("x_fov", "y_fov", "fl_x", "fl_y", "camera_angle_x", "camera_angle_y")
_PERSPECTIVE = ("PERSPECTIVE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL", "OPENCV")
_RATIONAL = ("FULL_OPENCV",)
_FISHEYE = ("FISHEYE", "OPENCV_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_RADIAL_FISHEYE")
_OTHER_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p0", "ftheta_p1")


@dataclass(frozen=True, eq=False)
class Entry:
    source: str
    """The file and the frame, for messages."""
    fields: Fields
    world_from_camera: np.ndarray
    intrinsics: Intrinsics


def read_document(path: Path) -> Fields:
    """The file's top-level object. Comments are allowed, as in instant-ngp."""
    document = parse_json(_STRING_OR_COMMENT.sub(_blank_comment, read_text(path)), path)
    if not isinstance(document, dict):
        raise RaykilnError(f'{path} must hold a JSON object with a list of "frames".')
    return document


def read_entries(document: Fields, path: Path) -> list[Entry]:
    frames = document.get("frames")
    if not isinstance(frames, list):
        raise RaykilnError(f'{path} has no list of "frames".')
    entries = []
    for index, frame in enumerate(frames):
        source = f"{path}, frame {index}"
        if not isinstance(frame, dict):
            raise RaykilnError(f"{source}: a frame must be a JSON object.")
        if isinstance(frame.get("file_path"), str):
            source += f" ({frame['file_path']})"
        matrix = frame.get("transform_matrix", frame.get("transform_matrix_start"))
        if matrix is None:
            raise RaykilnError(f'{source}: there is no "transform_matrix".')
        pose = from_opengl(rigid_pose(matrix, source))
        entries.append(Entry(source, frame, pose, _intrinsics(frame, document, source)))
    return entries


def with_camera_of(main: Fields, document: Fields) -> Fields:
    """`document`; with the camera that `main` describes, if it describes none of its own."""
    frames = document.get("frames")
    places = [document, *frames] if isinstance(frames, list) else [document]
    if any(key in place for place in places if isinstance(place, dict) for key in _FOCAL_KEYS):
        return document
    return {**main, "frames": None, **document}


def number(fields: Fields, key: str, source: str) -> float | None:
    value = fields.get(key)
    if value is None:
        return None
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise RaykilnError(f'{source}: "{key}" must be a finite number, not {value!r:.40}.')


def _blank_comment(match: re.Match[str]) -> str:
    """Keeps the line and column of all that follows, for messages."""
    return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])


def _intrinsics(frame: Fields, document: Fields, source: str) -> Intrinsics:
    """A frame's own values override the file's."""
    own = {key: value for key, value in frame.items() if value is not None}
    fields = ChainMap(own, document)  # type: ignore[arg-type]
    focal_fields = own if any(key in own for key in _FOCAL_KEYS) else document
    width = number(fields, "w", source)
    height = number(fields, "h", source)
    if (width is None) != (height is None):
        raise RaykilnError(f'{source}: give both "w" and "h", or neither.')
    size = None if width is None or height is None else (round(width), round(height))
    fx, fov_x = _focal_length_or_fov(focal_fields, "x", source)
    fy, fov_y = _focal_length_or_fov(focal_fields, "y", source)
    cx = number(fields, "cx", source)
    cy = number(fields, "cy", source)
    return Intrinsics(source, size, fx, fy, cx, cy, fov_x, fov_y, _lens(fields, source))


def _focal_length_or_fov(
    fields: Fields, axis: str, source: str
) -> tuple[float | None, float | None]:
    if (degrees := number(fields, f"{axis}_fov", source)) is not None:
        return None, math.radians(degrees)
    if (focal := number(fields, f"fl_{axis}", source)) is not None:
        return focal, None
    return None, number(fields, f"camera_angle_{axis}", source)


def _lens(fields: Fields, source: str) -> Lens:
    model = str(fields.get("camera_model") or "OPENCV").strip().upper()
    model = next((key for key in _OTHER_LENSES if _is_set(fields, key)), model)
    if model not in _PERSPECTIVE + _RATIONAL + _FISHEYE:
        raise RaykilnError(f"{source}: the {model} lens is not supported. {SUPPORTED_LENSES}")
    for key in _UNSUPPORTED_TERMS:
        if number(fields, key, source):
            raise RaykilnError(f'{source}: the term "{key}" is not supported. {SUPPORTED_LENSES}')
    terms = _distortion_terms(fields, source)
    k1, k2, p1, p2, k3, k4, k5, k6 = (number(terms, key, source) or 0.0 for key in _OPENCV_TERMS)
    if model in _FISHEYE or _is_set(fields, "is_fisheye"):
        if k5 or k6:
            raise RaykilnError(f"{source}: a fisheye lens has k1 to k4, but no k5 or k6.")
        return Lens(k1, k2, k3, k4, fisheye=True)
    # nerfstudio's k4 is the r⁸ term. OpenCV's, which comes with k5 and k6, begins a divisor.
    if model in _RATIONAL or "k5" in terms or "k6" in terms:
        return Lens(k1, k2, k3, p1=p1, p2=p2, d1=k4, d2=k5, d3=k6)
    return Lens(k1, k2, k3, k4, p1, p2)


def _distortion_terms(fields: Fields, source: str) -> Fields:
    listed = fields.get("distortion_params")
    if listed is None:
        return fields
    if not isinstance(listed, list) or len(listed) != len(_NERFSTUDIO_TERMS):
        raise RaykilnError(
            f'{source}: "distortion_params" must be [k1, k2, k3, k4, p1, p2]. '
            'Give a rational lens as the keys "k1" to "k6", "p1" and "p2".'
        )
    return dict(zip(_NERFSTUDIO_TERMS, listed, strict=True))


def _is_set(fields: Fields, key: str) -> bool:
    value = fields.get(key)
    return bool(value) and str(value).lower() not in ("false", "0")
