"""Splats in training, as something to render or export."""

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
        self, group: ParameterGroup, degree: int, scene_info: SceneInfo, compute: Compute
    ) -> None:
        self.group = group
        self.degree = degree
        self.scene_info = scene_info
        self.compute = compute
        self.rasteriser = Rasteriser(scene_info.bounds, True, compute)

    def render(self, camera: Camera) -> Picture:
        values = self.group.values
        return self.rasteriser.picture(values["rows"], values["harmonics"], self.degree, camera)

    def cropped(self, box: UprightBox) -> SplatRenderer:
        return self.finished().cropped(box)

    def finished(self) -> SplatRenderer:
        """A copy of the splats as they are now."""
        values = self.group.values
        splats = unpack(values["rows"].cpu(), values["harmonics"].cpu(), self.degree, True)
        return SplatRenderer(SplatScene(splats, self.scene_info), self.compute)
