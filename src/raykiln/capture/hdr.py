"""HDR video to sRGB.

The transfer functions are those of ITU-R BT.2100, and white is at 203 nits, as in ITU-R BT.2408.
The tone curve is the same for every frame, so that a surface keeps its colour from view to view.
"""

import functools

import numpy as np

PQ = 16
HLG = 18
HDR_TRANSFERS = (PQ, HLG)
"""The codes of ITU-T H.273, as are those of the primaries."""

_BT709_PRIMARIES = 1
_BT709_FROM_BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_WHITE_NITS = 203
_HLG_PEAK_NITS = 1000
_HLG_GAMMA = 1.2
_KNEE = 0.6
"""Light up to this fraction of white is left as it is. All brighter light shares the rest."""
_LEVELS = 65536
_ROWS_AT_ONCE = 32


def tone_map(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """uint16 (H, W, 3), encoded with `transfer`, to uint8 sRGB."""
    strips = np.array_split(signal, -(-len(signal) // _ROWS_AT_ONCE))
    return np.concatenate([_tone_map_strip(strip, transfer, primaries) for strip in strips])


def _tone_map_strip(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    light = _decoding_table(transfer).take(signal)
    if transfer == HLG:  # which stores the scene's light, not the display's
        luminance = light @ _BT2020_LUMINANCE
        light *= (_HLG_PEAK_NITS / _WHITE_NITS * luminance ** (_HLG_GAMMA - 1))[..., None]
    if primaries != _BT709_PRIMARIES:
        light = np.maximum(light @ _BT709_FROM_BT2020.T, 0)
    # All three channels are scaled alike, which keeps the hue of a highlight.
    brightest = functools.reduce(np.maximum, light.transpose(2, 0, 1)).clip(min=_KNEE)
    excess = (brightest - _KNEE) / (1 - _KNEE)
    compressed = _KNEE + (1 - _KNEE) * excess / (1 + excess)
    light *= ((_LEVELS - 1) * compressed / brightest)[..., None]
    return _srgb_table().take(light.astype(np.uint16))


@functools.cache
def _decoding_table(transfer: int) -> np.ndarray:
    """For PQ, the display's light with white at 1. For HLG, the scene's light, from 0 to 1."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = 10_000 / _WHITE_NITS * ratio ** (1 / 0.1593017578125)
    else:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, upper)
    return light.astype(np.float32)


@functools.cache
def _srgb_table() -> np.ndarray:
    light = np.linspace(0, 1, _LEVELS)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
