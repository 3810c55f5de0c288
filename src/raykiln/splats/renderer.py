"""Pictures of splats."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox
from raykiln.ops import splat
from raykiln.ops import splat_records as at
from raykiln.protocols import LoadedModel, Picture
from raykiln.runtime.devices import Compute
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.packing import pack

STOP = 1 / 512
"""The transmittance at which a pixel is finished. What lies behind is under half a grey level."""
_NEAR = 0.01
"""Of the bounds' radius."""


class Rasteriser:
    """The splat ops in their order, for packed splats of one scene. Use it from one thread."""

    def __init__(self, bounds: Bounds, antialiased: bool, compute: Compute) -> None:
        self._near = _NEAR * bounds.radius
        self._antialiased = antialiased
        self._backend = compute.backend
        self._space = at.Workspace(compute.device)

    def view_of(self, camera: Camera) -> at.View:
        return at.view_of(camera, self._near, self._antialiased)

    def _binned(
        self, rows: Tensor, harmonics: Tensor, degree: int, view: at.View
    ) -> tuple[at.Projected, at.Bins]:
        projected = splat.project(rows, harmonics, degree, view, self._space, self._backend)
        return projected, splat.bin_splats(projected, view, self._space, self._backend)

    def picture(self, rows: Tensor, harmonics: Tensor, degree: int, camera: Camera) -> Picture:
        view = self.view_of(camera)
        projected, bins = self._binned(rows, harmonics, degree, view)
        planes = splat.rasterise(projected, bins, view, STOP, self._space, self._backend)
        pixels = planes.cpu().numpy()
        return Picture(colour=pixels[..., :3], opacity=pixels[..., 3], depth=pixels[..., 4])

    def fit(
        self, rows: Tensor, harmonics: Tensor, degree: int, view: at.View, target: at.Target
    ) -> at.Fit:
        """The result is valid until the next call."""
        projected, bins = self._binned(rows, harmonics, degree, view)
        return splat.fit(projected, bins, view, STOP, target, self._space, self._backend)

    def take_cpu_steps(
        self, splats: at.Trainable, degree: int, steps: Sequence[at.Step]
    ) -> tuple[Tensor, Tensor]:
        return splat.take_cpu_steps(splats, degree, steps, STOP, self._space)


class SplatRenderer(LoadedModel):
    """Finished splats, from a file or from a run."""

    def __init__(self, scene: SplatScene, compute: Compute) -> None:
        self.scene = scene
        self.scene_info = scene.scene_info
        self.compute = compute
        rows, harmonics = pack(scene.splats)
        self._rows = rows.to(compute.device)
        self._harmonics = harmonics.to(compute.device)
        self._rasteriser = Rasteriser(scene.scene_info.bounds, scene.splats.antialiased, compute)

    def render(self, camera: Camera) -> Picture:
        degree = self.scene.splats.sh_degree
        return self._rasteriser.picture(self._rows, self._harmonics, degree, camera)

    def cropped(self, box: UprightBox) -> "SplatRenderer":
        """Only the splats whose centres are in the box."""
        return self.select(torch.from_numpy(box.contains(self.scene.splats.means.cpu().numpy())))

    def select(self, index: Tensor) -> "SplatRenderer":
        splats = self.scene.splats.select(index)
        return SplatRenderer(SplatScene(splats, self.scene_info), self.compute)

    def importance(self, cameras: Sequence[Camera]) -> Tensor:
        """(N,), on the host: each splat's blend weight, summed over the pixels of these views."""
        weights = self._rows.new_zeros(len(self._rows))
        for camera in cameras:
            blank = self._rows.new_zeros(camera.height, camera.width, dtype=torch.int32)
            target = at.Target(blank, -1, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0), 1.0)
            view = self._rasteriser.view_of(camera)
            fit = self._rasteriser.fit(self._rows, self._harmonics, 0, view, target)
            weights += splat.summed(fit.gradients)[:, at.SUM_WEIGHT]
        return weights.cpu()
