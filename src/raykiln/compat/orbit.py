"""The camera path of PlenOctrees' `gen_video`, as a transforms file for `render`."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.runs.files import read_text, write_bytes, write_json

_MAX_VIEWS = 100_000


@dataclass(frozen=True)
class Orbit:
    """A circle about the world's origin."""

    size: tuple[int, int]
    angle: float
    """The horizontal field of view, in radians."""
    views: int
    elevation: float
    """In degrees. Negative is above."""
    radius: float
    up: int
    """1 to 6, for +z, −z, +y, −y, +x and −x."""

    def __post_init__(self) -> None:
        if not 1 <= self.views <= _MAX_VIEWS:
            raise RaykilnError(f"num_views must be from 1 to {_MAX_VIEWS}, not {self.views}.")
        if abs(self.elevation) > 90:
            raise RaykilnError(f"elevation must be from -90 to 90, not {self.elevation:g}.")
        if self.angle >= math.pi:
            raise RaykilnError(f"camera_angle_x is in radians, so cannot be {self.angle:g}.")

    def poses(self) -> np.ndarray:
        """(views, 4, 4) camera-to-world, with OpenGL's axes."""
        pair, flipped = divmod(int(self.up) - 1, 2)
        zenith = np.eye(3)[2 - pair] * (-1 if flipped else 1)
        east = np.eye(3)[1 if pair == 2 else 0]
        north = np.cross(zenith, east)
        turns = np.linspace(-math.pi, math.pi, self.views, endpoint=False)[:, None]
        outward = np.sin(turns) * east + np.cos(turns) * north
        tilt = math.radians(-self.elevation)
        back = math.cos(tilt) * outward + math.sin(tilt) * zenith
        right = np.cross(zenith, outward)
        poses = np.tile(np.eye(4), (self.views, 1, 1))
        poses[:, :3] = np.stack([right, np.cross(back, right), back, self.radius * back], axis=2)
        return poses

    def write(self, transforms: Path, matrices: Path | None) -> None:
        """`matrices` gets the poses as text, four rows each."""
        poses = self.poses()
        width, height = self.size
        frames = [{"transform_matrix": pose} for pose in poses.tolist()]
        lens = {"camera_angle_x": self.angle, "w": width, "h": height}
        write_json(transforms, {**lens, "frames": frames})
        if matrices:
            rows = (" ".join(map(str, row)) + "\n" for row in poses.reshape(-1, 4).tolist())
            write_bytes(matrices, "".join(rows).encode())


def angle_from_intrinsics(path: Path, width: int) -> float:
    """The field of view for the mean focal length of a 3×3 or 4×4 camera matrix."""
    try:
        matrix = np.loadtxt(read_text(path).splitlines(), ndmin=2)
    except ValueError:
        matrix = np.empty(0)
    if matrix.shape not in ((3, 3), (4, 4)) or not 0 < matrix[0, 0] + matrix[1, 1] < math.inf:
        raise RaykilnError(f"{path} is not a 3×3 or 4×4 camera matrix.")
    return 2 * math.atan(width / (matrix[0, 0] + matrix[1, 1]))
