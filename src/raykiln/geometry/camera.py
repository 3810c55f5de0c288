"""Cameras: camera-to-world, OpenCV axes (right, down, forward), pixel centres at +0.5."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.geometry.lenses import COEFFICIENT_COUNT, Lens, direction_to_plane, plane_to_direction
from raykiln.geometry.rigid import is_rigid, rigid_pose


class Rays(NamedTuple):
    origins: Tensor
    """float32 (N, 3), in the world."""
    directions: Tensor
    """float32 (N, 3), of unit length."""

    def to(self, device: torch.device) -> "Rays":
        return Rays(self.origins.to(device), self.directions.to(device))

    def select(self, index: slice | Tensor) -> "Rays":
        return Rays(self.origins[index], self.directions[index])


@dataclass(frozen=True, eq=False)
class Camera:
    world_from_camera: np.ndarray
    """float64 (4, 4), rigid. Any 3×4 or 4×4 numbers may be given; a scaled rotation is mended."""
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: Lens = dataclasses.field(default_factory=Lens)

    def __post_init__(self) -> None:
        if not is_rigid(self.world_from_camera):
            pose = rigid_pose(self.world_from_camera, "Camera")
            object.__setattr__(self, "world_from_camera", pose)

    @classmethod
    def looking_at(
        cls,
        position: ArrayLike,
        target: ArrayLike,
        up: ArrayLike = (0, 0, 1),
        size: tuple[int, int] = (800, 800),
        fov_degrees: float = 40.0,
    ) -> Self:
        """A pinhole camera. `size` is (width, height); the field of view is horizontal."""
        forward = np.subtract(target, position, dtype=np.float64)
        if not forward.any():
            raise RaykilnError("A camera cannot look at its own position.")
        right = np.cross(forward, np.asarray(up, np.float64))
        if np.linalg.norm(right) <= 1e-9 * np.linalg.norm(forward):
            right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
        axes = np.stack([right, np.cross(forward, right), forward], axis=1)
        pose = np.eye(4)
        pose[:3, :3] = axes / np.linalg.norm(axes, axis=0)
        pose[:3, 3] = np.asarray(position)
        width, height = size
        focal = 0.5 * width / math.tan(math.radians(fov_degrees) / 2)
        return cls(pose, width, height, focal, focal, width / 2, height / 2)

    @property
    def position(self) -> np.ndarray:
        return self.world_from_camera[:3, 3]

    @property
    def forward(self) -> np.ndarray:
        return self.world_from_camera[:3, 2]

    def is_like(self, other: "Camera") -> bool:
        """Whether the two have one size, and one pose but for rounding."""
        same_size = (self.width, self.height) == (other.width, other.height)
        return same_size and np.allclose(self.world_from_camera, other.world_from_camera, atol=1e-5)

    def resized(self, width: int, height: int) -> Self:
        """The camera of the same picture, stretched to another size."""
        scale_x = width / self.width
        scale_y = height / self.height
        return dataclasses.replace(
            self,
            width=width,
            height=height,
            fx=self.fx * scale_x,
            fy=self.fy * scale_y,
            cx=self.cx * scale_x,
            cy=self.cy * scale_y,
        )

    def rays(self, device: torch.device | str = "cpu") -> Rays:
        """A ray through the centre of each pixel, row by row."""
        x = (torch.arange(self.width, device=device) + 0.5 - self.cx) / self.fx
        y = (torch.arange(self.height, device=device)[:, None] + 0.5 - self.cy) / self.fy
        coefficients = x.new_tensor(self.lens.coefficients)
        fisheye = torch.tensor(self.lens.fisheye, device=device)
        local = torch.stack(plane_to_direction(x, y, coefficients, fisheye)).flatten(1)
        pose = x.new_tensor(self.world_from_camera)
        directions = local.T @ pose[:3, :3].T
        return Rays(pose[:3, 3].expand_as(directions).contiguous(), directions)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Pixel x, y and z-depth of world points (N, 3). x is NaN where the lens cannot see."""
        pose = points.new_tensor(self.world_from_camera)
        local = (pose[:3, :3].T @ (points - pose[:3, 3]).T).T  # each axis contiguous
        x, y = direction_to_plane(local, self.lens)
        return x * self.fx + self.cx, y * self.fy + self.cy, local[:, 2]

    def to_json(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "world_from_camera": self.world_from_camera.tolist()}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        pose = np.array(value["world_from_camera"], np.float64)
        return cls(**{**value, "world_from_camera": pose, "lens": Lens(**value["lens"])})


CAMERA_RECORD = np.dtype(
    [
        *((name, np.float32, 3) for name in ("right", "down", "forward", "position")),
        *((name, np.float32) for name in ("fx", "fy", "cx", "cy")),
        ("coefficients", np.float32, COEFFICIENT_COUNT),
        ("fisheye", np.float32),
        ("distorts", np.float32),
    ]
)
"""One camera of a CameraStack. The last two fields are 0 or 1."""
_FIELD_WIDTHS = [CAMERA_RECORD[name].itemsize // 4 for name in CAMERA_RECORD.names or ()]


class CameraStack:
    """Many cameras side by side, for rays that each come from a different one."""

    def __init__(self, cameras: Sequence[Camera], device: torch.device | str = "cpu") -> None:
        rows = [
            (
                *camera.world_from_camera[:3].T.flat,
                *(camera.fx, camera.fy, camera.cx, camera.cy),
                *camera.lens.coefficients,
                camera.lens.fisheye,
                any(camera.lens.coefficients),
            )
            for camera in cameras
        ]
        self.columns = torch.tensor(rows, dtype=torch.float32, device=device).T.contiguous()
        """Each column is a camera: the numbers of a CAMERA_RECORD, in order."""

    def rays(self, frames: Tensor, x: Tensor, y: Tensor) -> Rays:
        """Rays through the pixel positions (x, y) of the cameras numbered `frames`, all (N,)."""
        fields = self.columns.index_select(1, frames).split(_FIELD_WIDTHS)
        right, down, forward, position, fx, fy, cx, cy, coefficients, fisheye, _ = fields
        u, v, w = plane_to_direction((x - cx) / fx, (y - cy) / fy, coefficients, fisheye > 0)
        return Rays(position.T.contiguous(), (right * u + down * v + forward * w).T.contiguous())
