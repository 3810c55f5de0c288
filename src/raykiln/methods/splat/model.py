"""Splats in training, as something to render or export."""

import torch
from torch import Tensor

from raykiln.geometry.camera import Camera
from raykiln.geometry.upright_box import UprightBox
from raykiln.optim.groups import ParameterGroup
from raykiln.protocols import Picture, SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.packing import unpack
from raykiln.splats.renderer import Rasteriser, SplatRenderer


class GrowingSplats:
    """It draws from the optimiser's own tables, so it always shows the latest step."""

    def __init__(
        self,
        group: ParameterGroup,
        backdrop: Tensor,
        degree: int,
        scene_info: SceneInfo,
        compute: Compute,
    ) -> None:
        self.group = group
        self.backdrop = backdrop
        """The rows of splats that are drawn but not trained."""
        self.degree = degree
        self.scene_info = scene_info
        self.compute = compute
        self.rasteriser = Rasteriser(scene_info.bounds, True, compute)

    def render(self, camera: Camera) -> Picture:
        return self.rasteriser.picture(*self._tables(), self.degree, camera)

    def cropped(self, box: UprightBox) -> SplatRenderer:
        return self.finished().cropped(box)

    def finished(self) -> SplatRenderer:
        """A copy of the splats as they are now."""
        rows, harmonics = self._tables()
        splats = unpack(rows.cpu(), harmonics.cpu(), self.degree, antialiased=True)
        return SplatRenderer(SplatScene(splats, self.scene_info), self.compute)

    def _tables(self) -> tuple[Tensor, Tensor]:
        rows = self.group.values["rows"]
        harmonics = self.group.values["harmonics"]
        if not len(self.backdrop):
            return rows, harmonics
        plain = harmonics.new_zeros(len(self.backdrop), harmonics.shape[1])
        return torch.cat([rows, self.backdrop.to(rows.device)]), torch.cat([harmonics, plain])
