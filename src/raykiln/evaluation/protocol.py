"""How views are scored: round to 8-bit sRGB, score each view, then average."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from raykiln.data.pixels import is_ignored, read_frame
from raykiln.data.scene import Frame
from raykiln.errors import RaykilnError
from raykiln.evaluation.alignment import aligned
from raykiln.evaluation.metrics import WINDOW, psnr, ssim
from raykiln.geometry.bounds import Vector
from raykiln.images import write_image
from raykiln.protocols import WHITE, Renderer
from raykiln.runtime.progress import track, warn

PROTOCOL = {
    "colour": "sRGB, rounded to 8 bits",
    "mean": "of the views' scores",
    "ssim": "11x11 Gaussian window, sigma 1.5, unpadded, mean of the channels",
    "masks": "masked pixels, and SSIM windows that touch one, are left out",
}

Metric = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
"""The score of a prediction against the truth, over the valid pixels."""

_WORST_ERROR = 64
_HEAT = [(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)]


@dataclass(frozen=True)
class ViewScore:
    name: str
    psnr: float
    ssim: float
    width: int
    height: int
    seconds: float
    """To render it."""
    lpips: float | None = None
    psnr_aligned: float | None = None


@dataclass(frozen=True)
class Scores:
    views: tuple[ViewScore, ...]

    @property
    def psnr(self) -> float:
        return statistics.fmean(view.psnr for view in self.views)

    @property
    def ssim(self) -> float:
        return statistics.fmean(view.ssim for view in self.views)

    @property
    def lpips(self) -> float | None:
        scores = [view.lpips for view in self.views if view.lpips is not None]
        return statistics.fmean(scores) if scores else None

    @property
    def psnr_aligned(self) -> float | None:
        scores = [view.psnr_aligned for view in self.views if view.psnr_aligned is not None]
        return statistics.fmean(scores) if scores else None

    @property
    def seconds_per_frame(self) -> float:
        """The median, since the first frame may include compiling."""
        return statistics.median_low(view.seconds for view in self.views)


def composite(rgba: np.ndarray, background: Vector = WHITE) -> np.ndarray:
    """uint8 (H, W, 3): a picture with straight alpha, over a plain colour."""
    red, green, blue = (round(255 * value) for value in background)
    front = Image.fromarray(rgba)
    canvas = Image.new("RGB", front.size, (red, green, blue))
    canvas.paste(front, mask=front)
    return np.array(canvas)


def error_picture(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each pixel's mean error, from black through red to pale yellow at 64 levels in 255."""
    stops = np.linspace(0, 3 * _WORST_ERROR, len(_HEAT))
    table = [np.interp(np.arange(3 * 255 + 1), stops, ramp) for ramp in zip(*_HEAT, strict=True)]
    red, green, blue = np.moveaxis(np.abs(np.subtract(prediction, truth, dtype=np.int16)), -1, 0)
    return np.stack(table, axis=1).astype(np.uint8).take(red + green + blue, axis=0)


def score_views(
    renderer: Renderer,
    frames: Sequence[Frame],
    pictures: Path | None = None,
    background: Vector = WHITE,
    lpips: Metric | None = None,
    align: bool = False,
) -> Scores:
    """Into the folder `pictures` go N_prediction.png, N_truth.png and N_error.png for view N."""
    views: list[ViewScore] = []
    digits = max(len(str(len(frames))), 3)
    for frame in track(frames, "Scoring views"):
        rgba = read_frame(frame)
        truth = composite(rgba, background)
        ignored = is_ignored(rgba)
        valid = ~ignored if ignored.any() else None
        start = time.perf_counter()
        prediction = renderer.render(frame.camera).to_uint8(background)
        seconds = time.perf_counter() - start
        similarity = ssim(prediction, truth, valid)
        if math.isnan(similarity):
            warn(f"{frame.image} is not scored: it has no {WINDOW}×{WINDOW} unmasked pixels.")
            continue
        if pictures:
            error = error_picture(prediction, truth)
            error[ignored] = 0
            for kind, pixels in {"prediction": prediction, "truth": truth, "error": error}.items():
                write_image(pictures / f"{len(views):0{digits}}_{kind}.png", pixels)
        view = ViewScore(
            name=frame.name,
            psnr=psnr(prediction, truth, valid),
            ssim=similarity,
            width=frame.camera.width,
            height=frame.camera.height,
            seconds=seconds,
            lpips=lpips(prediction, truth, valid) if lpips else None,
        )
        if align:
            _, picture = aligned(renderer, frame.camera, truth, valid, background)
            fitted = psnr(picture.to_uint8(background), truth, valid)
            # The fit starts from the given camera, and keeps that if it finds none better.
            view = replace(view, psnr_aligned=max(view.psnr, fitted))
        views.append(view)
    if not views:
        raise RaykilnError(
            f"No view can be scored: each needs at least {WINDOW}×{WINDOW} unmasked pixels."
        )
    return Scores(tuple(views))
