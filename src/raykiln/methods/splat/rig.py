"""The camera rig as splats use it: views and gains for the kernels, and their gradients back."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from raykiln.geometry import corrections
from raykiln.geometry.camera import Camera
from raykiln.methods.job import Job
from raykiln.ops.splat_records import Triple, View
from raykiln.protocols import MethodState
from raykiln.sampling.rig import WIDTH, Rates, Rig, Schedule

SCHEDULE = Schedule(
    first=Rates(pose=0.05, subtle=0.3, log_focal=1e-3, log_gain=0.03),
    last=Rates(pose=0.004, subtle=1.0, log_focal=1e-4, log_gain=0.003),
)


class SplatRig(Rig):
    def __init__(self, job: Job, state: MethodState, view_of: Callable[[Camera], View]) -> None:
        bounds = state.scene_info.bounds
        super().__init__(job.scene_info.cameras, bounds, job.settings.refine, state.tensors)
        self._ranks = job.ranks
        # Finding a lens's rim is slow, and the corrections are too small to change it.
        self._given_view = functools.cache(lambda number: view_of(self.given[number]))
        self._photos: Sequence[int] = ()
        self._fraction = 0.0
        self._by_view: list[Tensor] = []

    def view(self, number: int) -> View:
        view = self._given_view(number)
        if not self.moves_cameras:
            return view
        camera = self.cameras[number]
        zoom = camera.fx / self.given[number].fx
        right, down, forward, position = map(tuple, camera.world_from_camera[:3].T.tolist())
        axes = right, down, forward
        return view._replace(axes=axes, position=position, fx=view.fx * zoom, fy=view.fy * zoom)

    def gain(self, number: int) -> Triple:
        red, green, blue = self.gains[number].tolist()
        return red, green, blue

    def begin_round(self, photos: Sequence[int], fraction: float) -> None:
        """`photos` has this rank's for each step."""
        self._photos = photos
        self._fraction = fraction
        self._by_view = []

    def record(self, by_view: Tensor) -> None:
        """What `ops.splat.update` gave: in each step, for every rank's view in turn."""
        self._by_view.append(by_view)

    def end_round(self, totals: list[Tensor]) -> None:
        """`totals` has this rank's `Fit.totals` for each step."""
        if not self.is_active:
            return
        by_camera = torch.stack(self._by_view[self._ranks.rank :: self._ranks.count])
        by_camera[:, corrections.POSE] *= -1  # the ops move the scene, and the rig the camera
        gradients = torch.cat([by_camera, torch.stack(totals)[:, :3]], dim=1).cpu()
        sums = torch.zeros(len(self.given), WIDTH, dtype=torch.float64)
        sums.index_add_(0, torch.tensor(self._photos), gradients.double())
        self.step(sums, SCHEDULE, self._fraction, self._ranks)
