"""A frame that the page asks for: checked, rendered and encoded."""

import io
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from raykiln.geometry.bounds import Vector, as_vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox
from raykiln.protocols import Croppable, Picture, Renderer

MAX_SIDE = 8192
MAX_PIXELS = 1 << 20
"""Of one request. The page asks for a larger picture in strips."""

# Near to far. web/glsl.js has the same colours.
_DEPTH_RAMP = np.array(
    [(1, 0.93, 0.62), (0.98, 0.55, 0.2), (0.78, 0.2, 0.38), (0.36, 0.11, 0.5), (0.06, 0.05, 0.2)],
    np.float32,
)


@dataclass(frozen=True)
class FrameRequest:
    camera: Camera
    background: Vector
    depth_range: np.ndarray | None
    """(near, far) to show depth; None to show colour."""
    crop: UprightBox | None
    idle: bool
    """Whether only the model has changed, so that nobody is waiting for the picture."""

    @classmethod
    def from_json(cls, value: Any) -> Self:
        """Raises ValueError, naming the key."""
        if not isinstance(value, dict):
            raise ValueError("A frame request must be a JSON object.")
        has_depths = value.get("depth_range") is not None
        depth_range = _numbers(value, "depth_range", 2) if has_depths else None
        crop = None if value.get("crop") is None else _crop(value)
        if depth_range is not None and depth_range[0] >= depth_range[1]:
            raise ValueError("depth_range must increase.")
        background = as_vector(_numbers(value, "background", 3))
        return cls(_camera(value), background, depth_range, crop, value.get("idle") is True)


def _numbers(value: dict[str, Any], key: str, *shape: int) -> np.ndarray:
    try:
        numbers = np.array(value.get(key), np.float64)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    if numbers.shape != shape or not (np.abs(numbers) < 1e12).all():
        raise ValueError(f"{key} must hold finite numbers, in the shape {shape}.")
    return numbers


def _axes(value: dict[str, Any], key: str) -> np.ndarray:
    axes = _numbers(value, key, 3, 3)
    if not np.allclose(axes @ axes.T, np.eye(3), atol=1e-4):
        raise ValueError(f"{key} must be orthonormal.")
    return axes


def _crop(value: dict[str, Any]) -> UprightBox:
    """`crop` holds the low and the high corner, along `crop_axes` or else the world's axes."""
    low, high = _numbers(value, "crop", 2, 3)
    axes = np.eye(3) if value.get("crop_axes") is None else _axes(value, "crop_axes")
    return UprightBox.between(low, high, axes)


def _camera(value: dict[str, Any]) -> Camera:
    width, height = map(int, _numbers(value, "size", 2))
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE and width * height <= MAX_PIXELS):
        raise ValueError(f"size must be 1 to {MAX_SIDE} a side, and at most {MAX_PIXELS} pixels.")
    pose = np.eye(4)
    pose[:3, :3] = _axes(value, "axes").T
    pose[:3, 3] = _numbers(value, "eye", 3)
    focal = float(_numbers(value, "focal"))
    if focal < 0.1:
        raise ValueError("focal must be at least 0.1.")
    return Camera(pose, width, height, focal, focal, *_numbers(value, "centre", 2).tolist())


@torch.no_grad()
def render_frame(model: Renderer, request: FrameRequest) -> Picture:
    if request.crop is None:
        return model.render(request.camera)
    assert isinstance(model, Croppable)
    return model.cropped(request.crop).render(request.camera)


def encode_frame(picture: Picture, request: FrameRequest) -> bytes:
    if request.depth_range is not None:
        near, far = request.depth_range
        stops = np.linspace(near, far, len(_DEPTH_RAMP))
        ramp = np.stack([np.interp(picture.depth, stops, channel) for channel in _DEPTH_RAMP.T], -1)
        colour = ramp.astype(np.float32) * picture.opacity[..., None]
        picture = Picture(colour, picture.opacity, picture.depth)
    file = io.BytesIO()
    Image.fromarray(picture.to_uint8(request.background)).save(file, "PNG", compress_level=1)
    return file.getvalue()
