"""What happens between rounds of training."""

import math

from raykiln.geometry.camera import Camera
from raykiln.images import write_image
from raykiln.protocols import Method
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import MetricsLog
from raykiln.runtime.progress import Bar
from raykiln.training.loop import Callback, Progress

_PREVIEW_PIXELS = 400 * 400


def every(seconds: float, callback: Callback, start: Progress) -> Callback:
    """Call it after so many seconds of training, and at the end."""
    last = start.seconds

    def sometimes(method: Method, progress: Progress) -> None:
        nonlocal last
        if progress.seconds - last >= seconds or progress.fraction >= 1:
            last = progress.seconds
            callback(method, progress)

    return sometimes


def show_on(bar: Bar) -> Callback:
    def show(_method: Method, progress: Progress) -> None:
        bar.update(
            progress.fraction, f"step {progress.step}, {progress.psnr:.1f} dB on training views"
        )

    return show


def log_to(log: MetricsLog) -> Callback:
    def write(method: Method, progress: Progress) -> None:
        values = {
            "seconds": round(progress.seconds, 3),
            "psnr": round(progress.psnr, 3),
            "samples": progress.samples,
            **method.figures(),
        }
        log.write(progress.step, values)

    return write


def preview_in(folder: RunFolder, full: Camera) -> Callback:
    def write(method: Method, progress: Progress) -> None:
        pixels = min(_PREVIEW_PIXELS, method.preview_pixels)
        scale = min(math.sqrt(pixels / (full.width * full.height)), 1)
        camera = full.resized(math.ceil(full.width * scale), math.ceil(full.height * scale))
        picture = method.model.render(camera)
        write_image(folder.previews / f"{progress.step:07d}.png", picture.to_uint8())

    return write
