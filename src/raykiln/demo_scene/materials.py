"""Surface finishes and procedural textures. Colours are linear RGB (3, N)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raykiln.demo_scene.shapes import column

Texture = Callable[[np.ndarray], np.ndarray]
"""From points (3, N) in a shape's own axes to colours, (3, N) or (3, 1)."""

GAMMA = 2.2


@dataclass(frozen=True)
class Material:
    texture: Texture
    gloss: float = 0.04
    """The fraction of light that it mirrors, seen head on."""
    metal: bool = False
    """Whether reflections take its colour."""
    glow: float = 0.0


def colour(code: str) -> np.ndarray:
    """(3, 1), from sRGB written as "#rrggbb"."""
    return (column(list(bytes.fromhex(code[1:]))) / 255) ** GAMMA


def plain(code: str) -> Texture:
    return lambda _points: colour(code)


def ramp(values: np.ndarray, *codes: str) -> np.ndarray:
    """Blend through evenly spaced colours as the values go from 0 to 1."""
    stops = np.arange(len(codes), dtype=np.float32)[:, None]
    weights = np.maximum(1 - np.abs(np.clip(values, 0, 1) * (len(codes) - 1) - stops), 0)
    return np.hstack([colour(code) for code in codes]) @ weights


def swirl(points: np.ndarray, octaves: int = 4) -> np.ndarray:
    """Smooth noise (N,) in about [-1, 1]: waves that each bend the next, finer one."""
    turn = np.array([[0, 1.6, 1.2], [-1.6, 0.72, -0.96], [-1.2, -0.96, 1.28]], np.float32)
    total = np.zeros(points.shape[1], np.float32)
    for octave in range(octaves):
        waves = np.sin(points + 1.3 * octave)
        total += waves.sum(0) * (0.3 * 0.55**octave)
        points = turn @ (points + 0.6 * np.roll(waves, 1, axis=0))
    return total


def marble(scale: float, *codes: str) -> Texture:
    return lambda points: ramp(0.5 + 0.6 * swirl(points * scale), *codes)


def bands(scale: float, *codes: str, wobble: float = 1.0) -> Texture:
    """Stripes across the shape's axis."""

    def texture(points: np.ndarray) -> np.ndarray:
        phase = points[2] * scale + wobble * swirl(points * (scale / 2), 3)
        return ramp(0.5 + 0.3 * np.sin(phase) + 0.2 * np.sin(0.37 * phase + 1), *codes)

    return texture


def checks(scale: float, first: str, second: str) -> Texture:
    def texture(points: np.ndarray) -> np.ndarray:
        odd = np.floor(points * scale + 0.5).sum(0) % 2 > 0
        return np.where(odd, colour(second), colour(first))

    return texture
