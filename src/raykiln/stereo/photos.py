"""Small pinhole copies of photos, with a grid of nodes at which depths are found."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raykiln.data.pixels import IGNORED_WORD
from raykiln.geometry.camera import Camera
from raykiln.geometry.lenses import Lens
from raykiln.ops.cpu.patch_match import PATCH_SIDE

STRIDE = PATCH_SIDE // 2
"""Pixels from one node to the next. Node (i, j) is at the corner (STRIDE·(j+1), STRIDE·(i+1))."""


@dataclass(frozen=True, eq=False)
class SmallPhoto:
    camera: Camera
    """It has no distortion."""
    colours: np.ndarray
    """float32 (H, W, 3), from 0 to 255."""
    shown: np.ndarray
    """bool (H, W): False where the photo is masked or transparent. There alone its grey is 0."""
    points: np.ndarray
    """(M, 3): the scene's sparse points, if it has any."""
    saw_points: bool
    """Whether those are just the ones that this photo is known to show."""

    @cached_property
    def greys(self) -> np.ndarray:
        return (self.colours @ np.array([0.3, 0.5, 0.2], np.float32)).clip(min=1) * self.shown

    @cached_property
    def patches(self) -> np.ndarray:
        """(rows, columns, PATCH_SIDE, PATCH_SIDE): the greys round each node."""
        windows = np.lib.stride_tricks.sliding_window_view(self.greys, (PATCH_SIDE, PATCH_SIDE))
        return windows[::STRIDE, ::STRIDE]

    @cached_property
    def node_rays(self) -> np.ndarray:
        """(rows, columns, 3): each node's (u, v, 1), which is its point at a depth of 1."""
        rows, columns = np.mgrid[: self.patches.shape[0], : self.patches.shape[1]] + 1
        return self.rays_at(STRIDE * columns, STRIDE * rows)

    def at_nodes(self, image: np.ndarray) -> np.ndarray:
        rows, columns = self.patches.shape[:2]
        return image[STRIDE::STRIDE, STRIDE::STRIDE][:rows, :columns]

    def rays_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        camera = self.camera
        u = (x - camera.cx) / camera.fx
        v = (y - camera.cy) / camera.fy
        return np.stack([u, v, np.ones_like(u)], -1)

    def to_world(self, rays: np.ndarray, inverse_depths: np.ndarray) -> np.ndarray:
        rotation = self.camera.world_from_camera[:3, :3]
        return rays / inverse_depths[..., None] @ rotation.T + self.camera.position

    def look_at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For world points (N, 3): their rays, their inverse depths, and which are in frame."""
        camera = self.camera
        local = (points - camera.position) @ camera.world_from_camera[:3, :3]
        inverse_depths = 1 / np.maximum(local[:, 2], 1e-30)
        rays = (local * inverse_depths[:, None]).clip(-1e6, 1e6)
        x = rays[:, 0] * camera.fx + camera.cx
        y = rays[:, 1] * camera.fy + camera.cy
        framed = (local[:, 2] > 0) & (x > 0) & (x < camera.width) & (y > 0) & (y < camera.height)
        return rays, inverse_depths, framed

    def nearest_nodes(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An index into arrays of nodes."""
        camera = self.camera
        rows, columns = self.patches.shape[:2]
        column = (rays[:, 0] * camera.fx + camera.cx) / STRIDE - 0.5
        row = (rays[:, 1] * camera.fy + camera.cy) / STRIDE - 0.5
        return row.clip(0, rows - 1).astype(int), column.clip(0, columns - 1).astype(int)


def shrink(
    words: Tensor, camera: Camera, pixels: int, points: np.ndarray, saw_points: bool
) -> SmallPhoto:
    """Of at most about so many pixels. `words` (H, W) are RGBA, and `camera` is of that size."""
    factor = min((pixels / words.numel()) ** 0.5, 1)
    height, width = (max(round(side * factor), PATCH_SIDE) for side in words.shape)
    small = camera.resized(width, height)
    channels = words.view(torch.uint8).view(*words.shape, 4).clone()
    channels[..., 3] *= words != IGNORED_WORD
    image = functional.interpolate(
        channels.permute(2, 0, 1)[None], (height, width), mode="bilinear", antialias=True
    ).float()
    pinhole = dataclasses.replace(small, lens=Lens())
    if any(camera.lens.coefficients):
        directions = dataclasses.replace(pinhole, world_from_camera=np.eye(4)).rays().directions
        x, y, _ = dataclasses.replace(small, world_from_camera=np.eye(4)).project(directions)
        grid = torch.stack([2 * x / width - 1, 2 * y / height - 1], 1).nan_to_num(2)
        image = functional.grid_sample(
            image, grid.view(1, height, width, 2), padding_mode="border", align_corners=False
        )
    rgba = image[0].permute(1, 2, 0).numpy()
    return SmallPhoto(
        pinhole, np.ascontiguousarray(rgba[..., :3]), rgba[..., 3] > 250, points, saw_points
    )
