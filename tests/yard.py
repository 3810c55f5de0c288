"""An outdoor scene whose depths are known exactly: a ball on mottled ground, under a plain sky."""

import json

import numpy as np

from raykiln.geometry.camera import Camera
from tests.datasets import OPENGL, save

BALL = np.array([0, 0, 0.6])
RADIUS = 0.6
SKY = (150, 190, 250)
_GROUND_RADIUS = 12
_WAVES = np.random.default_rng(0).normal(0, 7, (3, 12, 3))


def cameras(count=16, size=(128, 96), height=1.2, distance=3.2, fov_degrees=60):
    angles = np.linspace(0, 2.4, count)
    positions = [(distance * np.cos(a), distance * np.sin(a), height) for a in angles]
    return [Camera.looking_at(p, BALL, size=size, fov_degrees=fov_degrees) for p in positions]


def photograph(camera):
    """uint8 colours (H, W, 3), and z-depths (H, W) that are infinite in the sky."""
    origins, directions = (rays.double().numpy() for rays in camera.rays())
    along = ((BALL - origins) * directions).sum(1)
    inside = along**2 - ((BALL - origins) ** 2).sum(1) + RADIUS**2
    to_ball = np.where((inside > 0) & (along > 0), along - np.sqrt(np.abs(inside)), np.inf)
    to_ground = origins[:, 2] / np.maximum(-directions[:, 2], 1e-9)
    distances = np.minimum(to_ball, to_ground)
    points = origins + distances[:, None] * directions
    reach = np.linalg.norm(points, axis=1, keepdims=True)
    # The pattern widens with distance, so that it never aliases.
    pattern = np.sin(np.einsum("cwk,nk->ncw", _WAVES, points / np.maximum(reach / 2, 1))).mean(2)
    colours = np.where(reach > _GROUND_RADIUS, SKY, (110, 100, 70) + 150 * pattern)
    depths = np.where(
        reach[:, 0] > _GROUND_RADIUS, np.inf, distances * (directions @ camera.forward)
    )
    size = camera.height, camera.width
    return colours.clip(0, 255).astype(np.uint8).reshape(*size, 3), depths.reshape(size)


def write_yard(folder, views):
    frames = []
    for number, camera in enumerate(views):
        save(folder / f"images/{number:02}.png", photograph(camera)[0])
        lens = camera.lens
        frames.append(
            {
                "file_path": f"images/{number:02}.png",
                "transform_matrix": (camera.world_from_camera @ OPENGL).tolist(),
                "camera_model": "OPENCV_FISHEYE" if lens.fisheye else "OPENCV",
                "w": camera.width,
                "h": camera.height,
                "cx": camera.cx,
                "cy": camera.cy,
                "fl_x": camera.fx,
                "fl_y": camera.fy,
                "k1": lens.k1,
                "k2": lens.k2,
            }
        )
    (folder / "transforms.json").write_text(json.dumps({"frames": frames}))
    return folder
