"""A quick score on views that training never saw, for the end of a run."""

import dataclasses
import math
import statistics
from typing import NamedTuple

from raykiln.data.pixels import is_ignored, read_frame
from raykiln.data.scene import Frame, Scene
from raykiln.evaluation.metrics import psnr
from raykiln.evaluation.protocol import composite
from raykiln.geometry.bounds import Vector
from raykiln.geometry.camera import Camera
from raykiln.protocols import WHITE, Picture, Renderer
from raykiln.volume.model import Model

_MOST_VIEWS = 8
_MOST_RAYS = 400 * 400


class HeldOutScore(NamedTuple):
    psnr: float
    split: str
    views: int


def score_held_out(model: Renderer, scene: Scene, most_rays: int) -> HeldOutScore | None:
    """An estimate of what `eval` gives on the validation views, or else on the test views.

    A model that is drawn ray by ray is scored on a regular grid of each picture's pixels.
    """
    split = "val" if scene.split("val") else "test"
    frames = scene.split(split)
    frames = frames[:: max(math.ceil(len(frames) / _MOST_VIEWS), 1)]
    stride = 1
    if frames and isinstance(model, Model):
        pixels = sum(frame.camera.width * frame.camera.height for frame in frames)
        stride = math.ceil(math.sqrt(pixels / min(most_rays, _MOST_RAYS)))
    scores = [_score(model, frame, stride, scene.background or WHITE) for frame in frames]
    scores = [score for score in scores if not math.isnan(score)]
    return HeldOutScore(statistics.fmean(scores), split, len(scores)) if scores else None


def _score(model: Renderer, frame: Frame, stride: int, background: Vector) -> float:
    rgba = read_frame(frame)[::stride, ::stride].copy()
    prediction = _picture(model, frame.camera, stride).to_uint8(background)
    return psnr(prediction, composite(rgba, background), ~is_ignored(rgba))


def _picture(model: Renderer, camera: Camera, stride: int) -> Picture:
    """Its pixels are fewer than the camera's but no wider, which matters to anti-aliasing."""
    if not isinstance(model, Model):
        return model.render(camera)
    strided = _strided(camera, stride)
    rays = strided.rays(model.compute.device)
    return Picture.from_traced(model.trace(rays, camera=camera), strided, rays.directions)


def _strided(camera: Camera, stride: int) -> Camera:
    """Its rays are exactly those of the pixels [::stride, ::stride] of `camera`."""
    return dataclasses.replace(
        camera,
        width=math.ceil(camera.width / stride),
        height=math.ceil(camera.height / stride),
        fx=camera.fx / stride,
        fy=camera.fy / stride,
        cx=(camera.cx - 0.5) / stride + 0.5,
        cy=(camera.cy - 0.5) / stride + 0.5,
    )
