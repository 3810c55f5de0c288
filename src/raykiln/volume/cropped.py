"""A radiance field of which only a box is drawn."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from raykiln.geometry.bounds import cross_box
from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.upright_box import UprightBox
from raykiln.protocols import Picture

if TYPE_CHECKING:
    from raykiln.volume.model import Model


class CroppedVolume:
    def __init__(self, volume: "Model", *boxes: UprightBox) -> None:
        self.scene_info = volume.scene_info
        self._volume = volume
        self._boxes = boxes

    def cropped(self, box: UprightBox) -> "CroppedVolume":
        return CroppedVolume(self._volume, *self._boxes, box)

    def render(self, camera: Camera) -> Picture:
        rays = camera.rays(self._volume.compute.device)
        enters, leaves = zip(*(_cross(rays, box) for box in self._boxes), strict=True)
        near = torch.stack(enters).amax(0)
        far = torch.stack(leaves).amin(0).maximum(near)
        traced = self._volume.trace(rays, near, far, camera)
        return Picture.from_traced(traced, camera, rays.directions)


def _cross(rays: Rays, box: UprightBox) -> tuple[Tensor, Tensor]:
    axes, centre, size = map(rays.origins.new_tensor, (box.axes, box.centre, box.size))
    origins_in_box = (rays.origins - centre) @ axes.T
    return cross_box(origins_in_box, rays.directions @ axes.T, -size / 2, size / 2)
