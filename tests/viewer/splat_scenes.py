"""Splats that the page's tests can see from the camera in `pages`."""

import dataclasses

import numpy as np

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox, upright_axes
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import choose_compute
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.renderer import SplatRenderer
from tests.splats.clouds import CENTRE, random_scene

TILTED_UP = (0.0, 0.6, 0.8)
AXES = upright_axes(TILTED_UP, (1, 0.3, 0))
ARC_DEGREES = 40


def visible_scene(count=300, **kinds):
    """A subject at the origin of a tilted world, photographed from an arc at its front."""
    splats = random_scene(count, **kinds).splats
    means = splats.means - splats.means.new_tensor(CENTRE)
    splats = dataclasses.replace(splats, means=means, log_scales=1.5 * splats.log_scales + 3)
    angles = np.radians(np.linspace(-ARC_DEGREES, ARC_DEGREES, 5))
    eyes = [np.array([5 * np.sin(angle), -5 * np.cos(angle), 1.5]) @ AXES for angle in angles]
    cameras = tuple(Camera.looking_at(eye, (0, 0, 0), TILTED_UP, (48, 32), 60) for eye in eyes)
    subject = UprightBox.between(np.full(3, -0.8), np.full(3, 0.8), AXES)
    bounds = Bounds.around((0, 0, 0), 1.0)
    return SplatScene(splats, SceneInfo(bounds, TILTED_UP, cameras, "/photos", subject=subject))


def renderer_of(scene):
    return SplatRenderer(scene, choose_compute("cpu", "reference"))
