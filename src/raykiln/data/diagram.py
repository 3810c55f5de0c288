"""A picture of a scene's cameras and bounds, by which to see that they make sense."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw

from raykiln.data.depths import half_view
from raykiln.data.scene import Frame, Scene
from raykiln.geometry.camera import Camera
from raykiln.images import read_image

_SIDE = 1000
"""Of a panel as it is drawn. The picture is then halved, which smooths its lines."""
_PAPER = "#ffffff"
_INK = "#30343a"
_POINT = "#a9b0b8"
_BOX = "#e0413a"
_MASKED = "#a040d0"
_SPLIT_COLOURS = {"train": "#2a6fd6", "val": "#1c9c6b", "test": "#f09a1a"}
_MAX_POINTS = 6000
_PHOTOS = 3

Projection = Callable[[np.ndarray], np.ndarray]
"""World points (..., 3) to pixels (..., 2)."""


def draw_scene(scene: Scene) -> np.ndarray:
    """uint8 (H, W, 3): three plans of the cameras, above three photos with the box drawn in."""
    up = np.array(scene.up)
    right = scene.frames[0].camera.world_from_camera[:3, 0]
    right = right if abs(right @ up) < 0.9 else scene.frames[0].camera.forward
    right = right - (right @ up) * up
    right /= np.linalg.norm(right)
    ahead = np.cross(up, right)
    plans = {"From above": (right, ahead), "From behind": (right, up), "From the side": (ahead, up)}
    panels = [_plan(scene, np.array(axes), title) for title, axes in plans.items()]
    panels += [_photo(scene, f) for f in scene.frames[:: -(-len(scene.frames) // _PHOTOS)]]
    _legend(ImageDraw.Draw(panels[0]), scene)
    sheet = Image.new("RGB", (3 * _SIDE, 2 * _SIDE), _PAPER)
    for index, panel in enumerate(panels):
        sheet.paste(panel, (index % 3 * _SIDE, index // 3 * _SIDE))
    return np.array(sheet.reduce(2))


def _plan(scene: Scene, axes: np.ndarray, title: str) -> Image.Image:
    """An orthographic view. `axes` (2, 3) are its right and its up."""
    edges = _box_edges(scene)
    shown = np.concatenate([*edges, [frame.camera.position for frame in scene.frames]])
    low, high = (shown @ axes.T).min(0), (shown @ axes.T).max(0)
    span = np.linalg.norm(shown - (shown.min(0) + shown.max(0)) / 2, axis=1).max() * 2

    def project(points: np.ndarray) -> np.ndarray:
        return (points @ axes.T - (low + high) / 2) * (0.88 * _SIDE / span) * (1, -1) + _SIDE / 2

    panel = Image.new("RGB", (_SIDE, _SIDE), _PAPER)
    pen = ImageDraw.Draw(panel)
    _draw_points(pen, scene, project, _POINT)
    _draw_lines(pen, project(edges), _BOX, 3)
    for frame in scene.frames:
        outline = _frustum(frame.camera, 0.045 * span)
        _draw_lines(pen, project(outline), _SPLIT_COLOURS[frame.split], 2)
    pen.text((20, 12), title, _INK, font_size=30)
    return panel


def _photo(scene: Scene, frame: Frame) -> Image.Image:
    zoom = (_SIDE - 80) / max(frame.camera.width, frame.camera.height)
    size = max(round(frame.camera.width * zoom), 1), max(round(frame.camera.height * zoom), 1)
    camera = frame.camera.resized(*size)

    def project(points: np.ndarray) -> np.ndarray:
        x, y, _ = camera.project(torch.from_numpy(points.reshape(-1, 3)))
        return torch.stack([x, y], -1).numpy().reshape(*points.shape[:-1], 2)

    photo = Image.new("RGBA", size, "#eceef1")
    photo.alpha_composite(Image.fromarray(read_image(frame.image, size)))
    left_out = ~dataclasses.replace(frame, camera=camera).kept_pixels()
    photo.paste(_MASKED, mask=Image.fromarray(left_out.astype(np.uint8) * 150))
    pen = ImageDraw.Draw(photo)
    _draw_points(pen, scene, project, "#2be06b")
    # In short pieces, since a lens bends them and some pass behind the camera.
    edges = _box_edges(scene)
    stops = np.linspace(edges[:, 0], edges[:, 1], 64)
    _draw_lines(pen, project(np.stack([stops[:-1], stops[1:]], axis=2)), _BOX, 3)
    panel = Image.new("RGB", (_SIDE, _SIDE), _PAPER)
    panel.paste(photo, ((_SIDE - size[0]) // 2, 60))
    ImageDraw.Draw(panel).text((_SIDE / 2, 30), frame.name, _INK, anchor="mm", font_size=30)
    return panel


def _legend(pen: ImageDraw.ImageDraw, scene: Scene) -> None:
    entries = {split: colour for split, colour in _SPLIT_COLOURS.items() if scene.split(split)}
    for index, (label, colour) in enumerate({**entries, "box": _BOX}.items()):
        pen.text((20, 56 + 34 * index), label, colour, font_size=28)


def _box_edges(scene: Scene) -> np.ndarray:
    """(12, 2, 3)"""
    corners = np.array(
        list(itertools.product(*zip(scene.bounds.low, scene.bounds.high, strict=True)))
    )
    return corners[[(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]]


def _frustum(camera: Camera, length: float) -> np.ndarray:
    """(8, 2, 3): the edges of a pyramid with its tip at the camera."""
    local = np.array([(-1, -1, 1), (1, -1, 1), (1, 1, 1), (-1, 1, 1)]) * (*half_view(camera), 1)
    rim = camera.position + length * local @ camera.world_from_camera[:3, :3].T
    sides = np.stack([rim, np.broadcast_to(camera.position, rim.shape)], axis=1)
    return np.concatenate([sides, np.stack([rim, np.roll(rim, 1, axis=0)], axis=1)])


def _near_panel(pixels: np.ndarray) -> np.ndarray:
    """The rows (N, k) that are safe to draw. NaN is not."""
    return pixels[(np.abs(pixels) < 4 * _SIDE).all(1)]


def _draw_lines(pen: ImageDraw.ImageDraw, ends: np.ndarray, colour: str, width: int) -> None:
    for line in _near_panel(ends.reshape(-1, 4)).tolist():
        pen.line(line, colour, width)


def _draw_points(pen: ImageDraw.ImageDraw, scene: Scene, project: Projection, colour: str) -> None:
    if scene.points is None:
        return
    sample = scene.points[:: len(scene.points) // _MAX_POINTS + 1]
    for x, y in _near_panel(project(sample)).tolist():
        pen.rectangle((x - 1, y - 1, x + 1, y + 1), colour)
