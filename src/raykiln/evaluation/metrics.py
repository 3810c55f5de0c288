"""PSNR and SSIM of 8-bit pictures (H, W, 3), over the pixels marked in `valid` (H, W).

SSIM is that of Wang et al. 2004, "Image Quality Assessment: From Error Visibility to Structural
Similarity".
"""

import math

import numpy as np
import torch
from torch import Tensor

from raykiln.runtime.threads import run_ranges

MAX_PSNR = 100.0
"""What identical pictures score, since JSON has no infinity."""
WINDOW = 11
_GAUSSIAN = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / 1.5) ** 2)
_WEIGHTS = (_GAUSSIAN / _GAUSSIAN.sum()).tolist()
_C1 = (0.01 * 255) ** 2
_C2 = (0.03 * 255) ** 2
_STRIP_ROWS = 32
"""Few enough that a strip's planes stay in cache through all the taps of the window."""


def _check(prediction: np.ndarray, truth: np.ndarray) -> None:
    if prediction.shape != truth.shape or {prediction.dtype.name, truth.dtype.name} != {"uint8"}:
        raise ValueError("the pictures must be uint8, and of one shape")


def psnr(prediction: np.ndarray, truth: np.ndarray, valid: np.ndarray | None = None) -> float:
    """In dB; NaN if no pixel is valid."""
    _check(prediction, truth)
    error = np.subtract(prediction, truth, dtype=np.int32)
    error = (error if valid is None else error[valid]).ravel()
    if not error.size:
        return math.nan
    mean_square = np.square(error, out=error).sum(dtype=np.int64) / error.size
    return min(10 * math.log10(255**2 / mean_square), MAX_PSNR) if mean_square else MAX_PSNR


def _blur(planes: Tensor) -> Tensor:
    """The Gaussian window over the first two axes, wherever it fits."""
    for axis in (0, 1):
        length = planes.shape[axis] - WINDOW + 1
        total = planes.narrow(axis, 0, length) * _WEIGHTS[0]
        for tap in range(1, WINDOW):
            total.add_(planes.narrow(axis, tap, length), alpha=_WEIGHTS[tap])
        planes = total
    return planes


def _similarity(prediction: np.ndarray, truth: np.ndarray) -> Tensor:
    # Centred, because variances are small differences of large squares.
    x, y = (torch.from_numpy(picture.astype(np.float32)) - 128 for picture in (prediction, truth))
    mean_x, mean_y = _blur(x), _blur(y)
    covariance = _blur(x * y) - mean_x * mean_y
    gap = (mean_x - mean_y).square()
    # With d = x - y: var(x) + var(y) = var(d) + 2 cov(x, y). That saves a blur.
    mismatch = _blur((x - y).square()) - gap
    luminance = 2 * (mean_x + 128) * (mean_y + 128) + _C1
    structure = 2 * covariance + _C2
    return luminance * structure / ((luminance + gap) * (structure + mismatch))


def ssim(prediction: np.ndarray, truth: np.ndarray, valid: np.ndarray | None = None) -> float:
    """The mean over every 11×11 Gaussian window of valid pixels; NaN if there is none."""
    _check(prediction, truth)
    if min(truth.shape[:2]) < WINDOW:
        return math.nan

    def strip(start: int, stop: int) -> tuple[float, int]:
        rows = slice(start, stop + WINDOW - 1)
        scores = _similarity(prediction[rows], truth[rows])
        if valid is not None:
            scores = scores[_blur(torch.from_numpy(~valid[rows]).float()) == 0]
        return scores.sum().item(), scores.numel()

    totals, counts = zip(*run_ranges(strip, len(truth) - WINDOW + 1, _STRIP_ROWS), strict=True)
    return sum(totals) / sum(counts) if any(counts) else math.nan
