"""Fits a view's camera and exposure to its photo, with the scene frozen.

The rendered depth says how each pixel would move with the camera, and the picture's gradient what
that would change. Gauss-Newton steps, from a small picture to the full one, then need nothing of a
model but that it renders. This is direct image alignment (Lucas and Kanade 1981).
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from raykiln.geometry import corrections
from raykiln.geometry.bounds import Vector
from raykiln.geometry.camera import Camera, CameraStack
from raykiln.protocols import Picture, Renderer

_LEAST_SIDE = 24
_MOST_STEPS = 8
_PIXELS_PER_LEVEL = 500_000
"""A level takes as many steps as this many rendered pixels allow, and at least one."""
_MOST_PIXELS = 30_000
"""Those with the strongest edges are used."""
_SETTLED_PIXELS = 0.02
_COARSE_DAMPING = 3e-3
_FINE_DAMPING = 1e-4
_NUDGE = 1e-5


class _Photo(NamedTuple):
    colour: np.ndarray
    """float32 (H, W, 3), on the background."""
    valid: np.ndarray
    background: np.ndarray

    def resized(self, camera: Camera) -> "_Photo":
        def shrunk(plane: np.ndarray) -> np.ndarray:
            image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
            return np.asarray(image.resize((camera.width, camera.height), Image.Resampling.BOX))

        colour = np.stack([shrunk(plane) for plane in np.moveaxis(self.colour, 2, 0)], axis=2)
        return _Photo(colour, shrunk(self.valid) > 0.999, self.background)


def aligned(
    renderer: Renderer,
    camera: Camera,
    truth: np.ndarray,
    valid: np.ndarray | None,
    background: Vector,
) -> tuple[Camera, Picture]:
    """The camera that best explains the uint8 photo `truth`, and its picture at that exposure."""
    valid = np.ones(truth.shape[:2], bool) if valid is None else valid
    photo = _Photo(truth / np.float32(255), valid, np.array(background, np.float32))
    size = camera.width, camera.height
    halvings = max(int(np.log2(min(size) / _LEAST_SIDE)), 0)
    for level in range(halvings, -1, -1):
        camera = camera.resized(size[0] >> level, size[1] >> level)
        small = photo.resized(camera)
        steps = np.clip(_PIXELS_PER_LEVEL // (camera.width * camera.height), 1, _MOST_STEPS)
        for _ in range(steps):
            picture = _exposed(renderer.render(camera), small)
            correction, pixels = _step(camera, picture, small, level)
            (camera,) = corrections.corrected([camera], correction[None])
            if pixels < _SETTLED_PIXELS:
                break
    return camera, _exposed(renderer.render(camera), photo)


def _exposed(picture: Picture, photo: _Photo) -> Picture:
    """With the best gain for each channel. Pixels that the photo clipped do not tell."""
    wanted = photo.colour - (1 - picture.opacity[..., None]) * photo.background
    counted = picture.colour * (photo.valid[..., None] & (photo.colour < 0.99))
    sums = [(counted * other).sum((0, 1), np.float64) + 1e-3 for other in (wanted, picture.colour)]
    return dataclasses.replace(picture, colour=picture.colour * np.float32(sums[0] / sums[1]))


def _step(camera: Camera, picture: Picture, photo: _Photo, level: int) -> tuple[np.ndarray, float]:
    """A correction to the camera, and about how many pixels it moves the picture."""
    seen = (picture.colour + (1 - picture.opacity[..., None]) * photo.background).clip(0, 1)
    truth = np.where(photo.valid[..., None], photo.colour, seen)
    if level:  # a small picture is aliased, and a blurred one pulls from further away
        seen, truth = (ndimage.gaussian_filter(image, (1, 1, 0)) for image in (seen, truth))
    by_y, by_x = np.gradient((seen + truth) / 2, axis=(0, 1))
    edges = ((by_x**2 + by_y**2).sum(2) * photo.valid).ravel()
    chosen = np.argpartition(-edges, min(_MOST_PIXELS, len(edges) - 1))[:_MOST_PIXELS]
    rows, columns = np.divmod(chosen[edges[chosen] > 0], camera.width)
    is_solid = (picture.opacity > 0.1) & (picture.depth > 0)
    if not (len(rows) and is_solid.any()):
        return np.zeros(corrections.WIDTH), 0.0

    typical = float(np.median(picture.depth[is_solid]))
    depths = np.where(is_solid, picture.depth, typical)[rows, columns] / typical
    flow_x, flow_y = _flows(camera, columns + 0.5, rows + 0.5, depths)[:, :, None]
    changes = by_x[rows, columns, :, None] * flow_x + by_y[rows, columns, :, None] * flow_y
    changes = changes.reshape(-1, corrections.WIDTH)
    normal = changes.T @ changes
    normal += np.diag(np.diag(normal) * (_COARSE_DAMPING if level > 1 else _FINE_DAMPING) + 1e-9)
    correction = np.linalg.solve(normal, changes.T @ (seen - truth)[rows, columns].ravel())
    pixels = float(np.hypot(flow_x @ correction, flow_y @ correction).mean())
    correction[corrections.MOVE] *= typical
    return correction, pixels


def _flows(camera: Camera, x: np.ndarray, y: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """(2, P, 7): how the points seen at these pixels move in the picture with each correction."""
    camera = dataclasses.replace(camera, world_from_camera=np.eye(4))
    pixels = torch.from_numpy(np.stack([x, y])).float()
    directions = CameraStack([camera]).rays(torch.zeros(len(x), dtype=torch.int32), *pixels)[1]
    points = directions * (torch.from_numpy(depths) / directions[:, 2].clamp_min(0.05))[:, None]
    nudged = corrections.corrected([camera] * corrections.WIDTH, _NUDGE * np.eye(corrections.WIDTH))
    before, *after = (torch.stack(c.project(points.double())[:2]) for c in (camera, *nudged))
    return ((torch.stack(after, 2) - before[..., None]) / _NUDGE).nan_to_num().numpy()
