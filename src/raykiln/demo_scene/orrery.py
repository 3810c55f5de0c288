"""The demo's subject: a brass orrery on two books. It fits in [-1.2, 1.2]³, with +Z up."""

import math

import numpy as np

from raykiln.demo_scene.materials import (
    Material,
    Texture,
    bands,
    colour,
    marble,
    plain,
    ramp,
    swirl,
)
from raykiln.demo_scene.shapes import Box, Cylinder, Sphere, unit
from raykiln.demo_scene.tracer import Solid

_BRASS = Material(plain("#e8b558"), gloss=0.65, metal=True)
_GOLD_LEAF = colour("#f0cc7a")
_ROD = 0.019
_SUN_HEIGHT = 0.42


def _around(degrees: float, radius: float, height: float) -> np.ndarray:
    angle = math.radians(degrees)
    return np.array([radius * math.cos(angle), radius * math.sin(angle), height])


def _ring(
    centre: np.ndarray, axis: tuple[float, ...], radius: float, width: float, thickness: float
) -> Cylinder:
    half = unit(np.array(axis, float)) * thickness / 2
    return Cylinder(centre - half, centre + half, radius, radius - width)


def _dial(points: np.ndarray) -> np.ndarray:
    """Blue enamel, inlaid with a compass rose and a chequered scale."""
    radius = np.hypot(*points[:2])
    turns = np.arctan2(points[1], points[0]) / math.tau
    enamel = ramp(0.5 + 0.6 * swirl(points * 7), "#0d2050", "#17408a", "#2f6cb8")
    ivory = colour("#f6eedc")
    petal = (turns * 8 + 0.5) % 1 - 0.5
    length = np.where(np.rint(turns * 8) % 2 == 0, 0.5, 0.38)
    rose = radius * (1 + 3.2 * np.abs(petal)) < length
    dial = np.where(rose, np.where(petal > 0, ivory, _GOLD_LEAF * 0.7), enamel)
    dial = np.where((radius > 0.55) & (turns * 24 % 1 < 0.5), ivory, dial)
    return np.where(np.abs(radius - 0.54) < 0.013, _GOLD_LEAF, dial)


def _cloth(code: str, half_width: float, half_depth: float) -> Texture:
    """A book's cover, with a gilt border."""

    def texture(points: np.ndarray) -> np.ndarray:
        inset = np.minimum(half_width - np.abs(points[0]), half_depth - np.abs(points[1]))
        cloth = colour(code) * (1 + 0.25 * swirl(points * 14, 3))
        return np.where(np.abs(inset - 0.085) < 0.013, _GOLD_LEAF, cloth)

    return texture


def _spine(code: str) -> Texture:
    def texture(points: np.ndarray) -> np.ndarray:
        along = np.abs(points[2])
        gilt = np.abs(np.abs(along - 0.5) - 0.05) < 0.016
        return np.where(gilt, _GOLD_LEAF, np.where(along < 0.2, colour("#f0e4c8"), colour(code)))

    return texture


def _book(
    height: float, width: float, depth: float, thickness: float, spin: float, code: str
) -> list[Solid]:
    board = 0.036
    centre = np.array([0, 0, height])
    rise = np.array([0, 0, (thickness - board) / 2])
    cover = Material(_cloth(code, width / 2, depth / 2), gloss=0)
    paper = Material(bands(170, "#cdbb98", "#f4ead2", "#fffaf0", wobble=0), gloss=0, glow=0.25)
    hinge = _around(spin - 90, depth / 2, height)
    along = _around(spin, width / 2, 0)
    return [
        Solid(Box(centre + rise, (width, depth, board), spin=spin), cover),
        Solid(Box(centre - rise, (width, depth, board), spin=spin), cover),
        Solid(Box(centre, (width - 0.05, depth - 0.05, thickness - board), spin=spin), paper),
        Solid(Cylinder(hinge - along, hinge + along, thickness / 2), Material(_spine(code), 0)),
    ]


def _planet(
    degrees: float, reach: float, arm_height: float, height: float, radius: float, texture: Texture
) -> list[Solid]:
    elbow = _around(degrees, reach, arm_height)
    centre = _around(degrees, reach, height)
    return [
        Solid(Cylinder((0, 0, arm_height), elbow, _ROD), _BRASS),
        Solid(Sphere(elbow, 2 * _ROD), _BRASS),
        Solid(Cylinder(elbow, centre, _ROD), _BRASS),
        Solid(Sphere(centre, radius, axis=(0.3, -0.25, 1)), Material(texture, gloss=0.07)),
    ]


def orrery() -> list[Solid]:
    sun = np.array([0, 0, _SUN_HEIGHT])
    fire = Material(marble(13, "#d8340c", "#f57a12", "#ffb52e", "#ffe98c"), 0.05, glow=0.35)
    walnut = Material(bands(110, "#3d2010", "#6e3d1c", "#94582a", wobble=2), gloss=0.05)
    sea = "#0f3f96", "#1657b8", "#2a8ad6"
    land = "#57a84a", "#2f7a3a", "#e8e0c0"
    rings = Material(lambda points: ramp(np.hypot(*points[:2]) * 16 % 1, "#b58fd0", "#f3e2f5"), 0)
    return [
        *_book(-0.79, 1.75, 1.45, 0.2, 14, "#14706e"),
        *_book(-0.605, 1.6, 1.4, 0.17, -10, "#a82a2e"),
        Solid(Cylinder((0, 0, -0.53), (0, 0, -0.43), 0.68), walnut),
        Solid(Cylinder((0, 0, -0.44), (0, 0, -0.39), 0.63), Material(_dial, gloss=0.08)),
        Solid(_ring(np.array([0, 0, -0.405]), (0, 0, 1), 0.665, 0.04, 0.06), _BRASS),
        Solid(Sphere((0, 0, -0.41), 0.13), _BRASS),
        Solid(Cylinder((0, 0, -0.3), (0, 0, -0.02), 0.06), _BRASS),
        Solid(Cylinder((0, 0, -0.02), sun, 0.03), _BRASS),
        Solid(Sphere(sun, 0.29), fire),
        Solid(_ring(sun, (0.35, -1, 0), 0.45, 0.035, 0.05), _BRASS),
        Solid(_ring(sun, (0.4, 0.25, 1), 0.425, 0.035, 0.06), _BRASS),
        Solid(Sphere((0, 0, _SUN_HEIGHT + 0.48), 0.045), _BRASS),
        *_planet(-95, 0.62, -0.08, 0.1, 0.135, marble(17, *sea, *land)),
        *_planet(-150, 0.86, -0.14, 0.24, 0.2, bands(64, "#8f3414", "#dd8a45", "#fbf0dc")),
        *_planet(18, 0.84, -0.2, 0.36, 0.15, bands(50, "#6b46a8", "#a883d8", "#ecdcf7")),
        Solid(_ring(_around(18, 0.84, 0.36), (0.3, -0.25, 1), 0.29, 0.1, 0.024), rings),
        *_planet(-32, 0.8, -0.26, -0.06, 0.095, marble(24, "#7d1d12", "#d1452a", "#f2a070")),
        *_planet(118, 0.8, -0.23, 0.5, 0.13, bands(36, "#12867f", "#45c4b4", "#d2f7ee")),
    ]
