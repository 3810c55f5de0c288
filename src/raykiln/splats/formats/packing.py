"""The ways of packing numbers into few bits that several formats share."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logit
from torch import Tensor

_MORTON_BITS = 21
_OTHER_THREE = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])


def to_bytes(values: np.ndarray) -> np.ndarray:
    """uint8: rounded, and clipped to 0..255."""
    return np.rint(values).clip(0, 255).astype(np.uint8)


def opacity_bytes(opacity_logits: Tensor) -> np.ndarray:
    return to_bytes(255 * opacity_logits.sigmoid().numpy())


def opacity_logits_of(levels: np.ndarray) -> np.ndarray:
    """The inverse of `opacity_bytes`. It is infinite at both ends."""
    return logit(levels / np.float32(255))


def fractions_of(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far each value lies from `low` to `high`; 0 where the two are equal."""
    return (values - low) / np.where(high > low, high - low, 1)


def pack_fields(fields: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """uint32 (...) from whole numbers (..., fields), the first in the highest bits."""
    return (fields.astype(np.uint32) << _shifts(widths)).sum(-1, dtype=np.uint32)


def unpack_fields(words: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    return (words[..., None] >> _shifts(widths)) & largest_values(widths)


def largest_values(widths: Sequence[int]) -> np.ndarray:
    return (2 ** np.array(widths) - 1).astype(np.uint16)


def _shifts(widths: Sequence[int]) -> np.ndarray:
    return (sum(widths) - np.cumsum(widths)).astype(np.uint32)


def smallest_three(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which component is the largest (N,), and the others (N, 3) scaled to run from -1 to 1.

    q and -q are one rotation, so the largest can be taken as positive, and its size follows.
    """
    largest = np.abs(quaternions).argmax(1)
    signs = np.sign(np.take_along_axis(quaternions, largest[:, None], axis=1))
    others = np.take_along_axis(quaternions, _OTHER_THREE[largest], axis=1)
    return largest, (math.sqrt(2) * signs * others).clip(-1, 1)


def from_smallest_three(largest: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    others = scaled / math.sqrt(2)
    quaternions = np.repeat(missing_component(others), 4, axis=1)
    np.put_along_axis(quaternions, _OTHER_THREE[largest], others, axis=1)
    return quaternions


def missing_component(three: np.ndarray) -> np.ndarray:
    """(N, 1): the positive fourth component of unit quaternions."""
    return np.sqrt((1 - (three * three).sum(1, keepdims=True)).clip(min=0))


def morton_order(points: np.ndarray) -> np.ndarray:
    """The order along a Z-shaped curve, in which neighbours in space are mostly neighbours."""
    low = points.min(0).astype(np.float64)
    side = float((points.max(0) - low).max()) or 1.0
    cells = ((points - low) * ((2**_MORTON_BITS - 1) / side)).astype(np.uint64)
    codes = np.zeros_like(cells)
    for bit in range(_MORTON_BITS):
        codes |= (cells & (1 << bit)) << (2 * bit)
    return np.argsort(codes @ np.array([1, 2, 4], np.uint64), kind="stable")
