"""The camera rig: what is learnt about the training photos themselves, beside the scene.

Each photo has a correction to its pose and a gain for each of red, green and blue, and all share a
correction to the focal length. A method sums the loss's gradients for these over a round, and the
rig then takes one step of Adam, on the host.

Corrections that all the photos could share are left to the scene. So it stays in the data set's
world, and has the photos' mean look.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from raykiln.geometry import corrections as at
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.geometry.harmonics import sh_basis
from raykiln.protocols import MethodState, SceneInfo
from raykiln.runtime.ranks import Ranks

LOG_GAIN = slice(at.WIDTH, at.WIDTH + 3)
WIDTH = at.WIDTH + 3
"""A photo's row is a camera's correction, and then the logarithms of its three gains."""

_FORWARD = 2
_BETA1 = 0.7
_BETA2 = 0.95
_SHINE_ROUGHNESS = (0.012, 0.022)
"""Log gains this near to a smooth function of the direction are surely shine, and surely not."""
_SHINE_FADING = 0.2
"""The fraction of such gains that a step takes back."""
_PHOTOS_PER_TERM = 4


class Rates(NamedTuple):
    pose: float
    """In radians, by which the picture moves."""
    log_focal: float
    log_gain: float


class Schedule(NamedTuple):
    """The rates go from the first to the last geometrically, as the budget is spent."""

    first: Rates
    last: Rates

    def at(self, fraction: float) -> Rates:
        pairs = zip(self.first, self.last, strict=True)
        return Rates(*(first ** (1 - fraction) * last**fraction for first, last in pairs))


def given_cameras(state: MethodState) -> tuple[Camera, ...]:
    """A run's cameras, in the poses that the data set gave them."""
    cameras = state.scene_info.cameras
    if "rig.given_poses" not in state.tensors:
        return cameras
    pairs = zip(cameras, state.tensors["rig.given_poses"].numpy(), strict=True)
    return tuple(dataclasses.replace(camera, world_from_camera=pose) for camera, pose in pairs)


def with_more_photos(
    state: MethodState, given: Sequence[Camera], old: Sequence[int]
) -> MethodState:
    """A run's state for the photos `given`, among which its own have the numbers `old`."""
    cameras = list(given)
    for number, camera in zip(old, state.scene_info.cameras, strict=True):
        cameras[number] = camera
    tensors = {name: state.tensors[name] for name in state.tensors if not name.startswith("rig.")}
    if "rig.values" in state.tensors:
        values = state.tensors["rig.values"]
        tensors["rig.values"] = values.new_zeros(len(given), WIDTH)
        tensors["rig.values"][list(old)] = values
        poses = np.stack([camera.world_from_camera for camera in given])
        tensors["rig.given_poses"] = torch.from_numpy(poses)
    scene_info = dataclasses.replace(state.scene_info, cameras=tuple(cameras))
    return MethodState(scene_info, state.design, tensors)


def _smooth_functions(cameras: Sequence[Camera]) -> np.ndarray:
    """(N, terms), orthonormal: low harmonics of the cameras' directions, too few to fit noise."""
    terms = max(count for count in (1, 4, 9) if count <= max(len(cameras) / _PHOTOS_PER_TERM, 1))
    directions = torch.from_numpy(np.stack([camera.forward for camera in cameras]))
    return scipy.linalg.orth(sh_basis(directions, terms).numpy())


class Rig:
    def __init__(
        self, given: Sequence[Camera], bounds: Bounds, refine: str, tensors: Mapping[str, Tensor]
    ) -> None:
        """`refine` is as the flag. It goes on from any rig that `tensors` holds."""
        self.moves_cameras = refine in ("cameras", "all")
        self.learns_gains = refine in ("exposure", "all")
        self.is_active = refine != "none"
        self.given = tuple(given)

        def stored(name: str, *shape: int) -> np.ndarray:
            tensor = tensors.get(f"rig.{name}")
            return np.zeros(shape) if tensor is None else tensor.cpu().numpy().copy()

        self._values = stored("values", len(given), WIDTH)
        self._moments = stored("moments", 2, len(given), WIDTH)
        self._updates = stored("updates", len(given), WIDTH)
        if self.moves_cameras:
            self._distances = at.subject_distances(given, bounds)
            self._whitening = at.whitening(given, bounds)
            drifts = np.linalg.solve(self._whitening, at.similarities(given))
            self._drifts = scipy.linalg.orth(drifts.reshape(-1, drifts.shape[2]))
        if self.learns_gains:
            self._smooth = _smooth_functions(given)
        self._read_values()

    def _read_values(self) -> None:
        self.gains = np.exp(self._values[:, LOG_GAIN])
        """(N, 3): a photo is the scene's picture times these."""
        self.cameras = self.given
        if self.moves_cameras:
            corrections = self._values[:, : at.WIDTH].copy()
            # A longer lens comes with a step back, so the subject need not change its size.
            corrections[:, _FORWARD] -= self._distances * np.expm1(corrections[:, at.LOG_FOCAL])
            self.cameras = at.corrected(self.given, corrections)

    def tensors(self, with_moments: bool = True) -> dict[str, Tensor]:
        """What a run stores. A method that takes over from another starts with fresh moments."""
        if not self.is_active:
            return {}
        arrays = {"rig.values": self._values}
        arrays["rig.given_poses"] = np.stack([camera.world_from_camera for camera in self.given])
        if with_moments:
            arrays |= {"rig.moments": self._moments, "rig.updates": self._updates}
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def figures(self) -> dict[str, float]:
        """The mean angle by which the cameras were turned."""
        if not self.is_active:
            return {}
        angles = np.linalg.norm(self._values[:, at.TURN], axis=1)
        return {"camera_shift_degrees": float(np.degrees(angles).mean())}

    def with_cameras(self, scene_info: SceneInfo) -> SceneInfo:
        if not self.moves_cameras:
            return scene_info
        return dataclasses.replace(scene_info, cameras=self.cameras)

    def step(self, photos: Tensor, gradients: Tensor, rates: Rates, ranks: Ranks) -> None:
        """`gradients` (10, K) are this rank's, for the K photos numbered in `photos`."""
        sums = torch.zeros(len(self.given), WIDTH, dtype=torch.float64)
        gradient = ranks.sum(sums.index_add_(0, photos, gradients.T.double())).numpy()
        gradient[~np.isfinite(gradient).all(1)] = 0
        if self.moves_cameras:
            by_focal = gradient[:, at.LOG_FOCAL] - self._distances * gradient[:, _FORWARD]
            gradient[:, at.LOG_FOCAL] = by_focal.sum()
            gradient[:, at.POSE] = np.einsum("nij,ni->nj", self._whitening, gradient[:, at.POSE])
        descent = self._descent(gradient)
        if self.moves_cameras:
            steps = rates.pose * descent[:, at.POSE].ravel()
            steps = (steps - self._drifts @ (steps @ self._drifts)).reshape(-1, 6)
            self._values[:, at.POSE] += np.einsum("nij,nj->ni", self._whitening, steps)
            self._values[:, at.LOG_FOCAL] += rates.log_focal * descent[:, at.LOG_FOCAL]
        if self.learns_gains:
            steps = rates.log_gain * descent[:, LOG_GAIN]
            self._values[:, LOG_GAIN] += steps - steps.mean(0)
            self._values[:, LOG_GAIN] *= 1 - _SHINE_FADING * self._gains_are_shine()
        self._read_values()

    def _gains_are_shine(self) -> float:
        """From 0 to 1. A glossy subject is brighter from some sides, and gains would take that from
        it. Unlike a camera's exposure, it is very nearly a smooth function of the direction."""
        log_gains = self._values[:, LOG_GAIN]
        rough = log_gains - self._smooth @ (self._smooth.T @ log_gains)
        freedom = max(len(rough) - self._smooth.shape[1], 1)
        roughness = np.sqrt(np.square(rough).mean(1).sum() / freedom)
        return float(np.interp(roughness, _SHINE_ROUGHNESS, (1, 0)))

    def _descent(self, gradient: np.ndarray) -> np.ndarray:
        """Adam's direction. A photo that the round did not draw is left alone, moments and all."""
        seen = gradient != 0
        mean, square = self._moments
        mean += seen * (1 - _BETA1) * (gradient - mean)
        square += seen * (1 - _BETA2) * (gradient**2 - square)
        self._updates += seen
        updates = np.maximum(self._updates, 1)
        correction = np.sqrt(1 - _BETA2**updates) / (1 - _BETA1**updates)
        return -correction * seen * mean / (np.sqrt(square) + 1e-30)
