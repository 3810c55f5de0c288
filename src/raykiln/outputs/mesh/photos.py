"""Reading the photos at points of a surface."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from raykiln.data.pixels import read_frame
from raykiln.data.scene import Frame
from raykiln.geometry.camera import Camera

Photos = Mapping[Camera, Frame]
"""The photo that each of a model's cameras took."""


def shrunk_to(camera: Camera, points: np.ndarray, spacing: float) -> Camera:
    """With pixels not much finer than the points, which would alias."""
    distance = np.median(
        np.linalg.norm(points[:: len(points) // 100 + 1] - camera.position, axis=1)
    )
    scale = min(1.5 * distance / camera.fx / spacing, 1)
    return camera.resized(math.ceil(scale * camera.width), math.ceil(scale * camera.height))


def read_photo(photo: Frame, camera: Camera) -> Tensor:
    """float32 (4, H, W) from 0 to 1, premultiplied, at the camera's size."""
    rgba = torch.from_numpy(read_frame(dataclasses.replace(photo, camera=camera))) / 255
    rgba[..., :3] *= rgba[..., 3:]
    return rgba.permute(2, 0, 1)


def places_in(camera: Camera, points: np.ndarray) -> Tensor:
    """(N, 2): where the points (N, 3) are in the picture, whose edges are at -1 and 1."""
    x, y, _ = camera.project(torch.from_numpy(points))
    return torch.stack([2 * x / camera.width - 1, 2 * y / camera.height - 1], 1).nan_to_num(2)


def values_at(picture: Tensor, places: Tensor) -> Tensor:
    """(C, ...), from a picture (C, H, W) and places (..., 2). Beyond its edges it is 0."""
    values = grid_sample(picture[None], places.reshape(1, 1, -1, 2), align_corners=False)
    return values.view(-1, *places.shape[:-1])
