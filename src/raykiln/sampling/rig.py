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
import torch
from torch import Tensor

from raykiln.geometry import corrections as at
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.protocols import MethodState, SceneInfo
from raykiln.runtime.ranks import Ranks
from raykiln.sampling.rig_priors import GainPrior, PosePrior

LOG_GAIN = slice(at.WIDTH, at.WIDTH + 3)
WIDTH = at.WIDTH + 3
"""A photo's row is a camera's correction, and then the logarithms of its three gains."""

_BETA1 = 0.25
_BETA2 = 0.95
_LEAST_ERROR = 2e-3
_MOST_ERROR = 0.03
"""In radians. How far the pictures have had to move is the best guess at how wrong they still
are, so steps are in proportion to it: large for rough poses, and small for good ones."""
_MENDED_ERROR = ((0.1, 0.5), (0, 6e-3))
"""Fractions of the budget, and the least error then, for poses that were mended before training.
They still need a polish, but a scene that is mostly fog would only lead them astray."""
_FOCAL_FROM = 0.25
"""The fraction of the budget before which the scene is too blurred to tell the focal length."""


class Rates(NamedTuple):
    pose: float
    """A step moves a camera's picture by this fraction of the poses' error."""
    subtle: float
    """A further factor for the subtle motions. Their gradients are noise until the pictures
    nearly line up."""
    log_focal: float
    log_gain: float


class Schedule(NamedTuple):
    """The rates go from the first to the last geometrically, as the budget is spent."""

    first: Rates
    last: Rates
    patience: int = 0
    """The rig's steps for which mended poses are held still, however short the budget."""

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
        for name in state.tensors.keys() & {"rig.values", "rig.start"}:
            rows = state.tensors[name]
            tensors[name] = rows.new_zeros(len(given), rows.shape[1])
            tensors[name][list(old)] = rows
        poses = np.stack([camera.world_from_camera for camera in given])
        tensors["rig.given_poses"] = torch.from_numpy(poses)
    scene_info = dataclasses.replace(state.scene_info, cameras=tuple(cameras))
    return MethodState(scene_info, state.design, tensors)


def with_start(state: MethodState, start: np.ndarray) -> MethodState:
    """A new run's state, whose rig is to begin from the corrections `start` (N, 7)."""
    return state._replace(tensors=state.tensors | {"rig.start": torch.from_numpy(start)})


def gains_of(state: MethodState) -> np.ndarray:
    """(N, 3), of a run that has a rig."""
    return np.exp(state.tensors["rig.values"].numpy()[:, LOG_GAIN])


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

        self._start = stored("start", len(given), at.WIDTH)
        """The corrections that were found before training. The rig's own come on top of them."""
        self._values = stored("values", len(given), WIDTH)
        self._moments = stored("moments", 2, len(given), WIDTH)
        self._updates = stored("updates", len(given), WIDTH)
        if self.moves_cameras:
            self._first = at.corrected(given, self._start)
            self._distances = at.subject_distances(self._first, bounds)
            self._whitening = at.whitening(self._first, bounds)
            self._pose_prior = PosePrior(self._first, self._whitening, bool(self._start.any()))
        if self.learns_gains:
            self._gain_prior = GainPrior(given)
        self._read_values()

    def _read_values(self) -> None:
        self.gains = np.exp(self._values[:, LOG_GAIN])
        """(N, 3): a photo is the scene's picture times these."""
        self.cameras = self.given
        if self.moves_cameras:
            corrections = self._values[:, : at.WIDTH].copy()
            # A longer lens comes with a step back, so the subject need not change its size.
            corrections[:, at.FORWARD] -= self._distances * np.expm1(corrections[:, at.LOG_FOCAL])
            self.cameras = at.corrected(self._first, corrections)

    def tensors(self, with_moments: bool = True) -> dict[str, Tensor]:
        """What a run stores. A method that takes over from another starts with fresh moments."""
        if not self.is_active:
            return {}
        poses = np.stack([camera.world_from_camera for camera in self.given])
        arrays = {"start": self._start, "values": self._values, "given_poses": poses}
        if with_moments:
            arrays |= {"moments": self._moments, "updates": self._updates}
        return {f"rig.{name}": torch.tensor(array) for name, array in arrays.items()}

    def figures(self) -> dict[str, float]:
        """The mean angle by which the cameras were turned."""
        if not self.is_active:
            return {}
        angles = np.linalg.norm(self._start[:, at.TURN] + self._values[:, at.TURN], axis=1)
        return {"camera_shift_degrees": float(np.degrees(angles).mean())}

    def with_cameras(self, scene_info: SceneInfo) -> SceneInfo:
        if not self.moves_cameras:
            return scene_info
        return dataclasses.replace(scene_info, cameras=self.cameras)

    def step(self, gradients: Tensor, schedule: Schedule, fraction: float, ranks: Ranks) -> None:
        """`gradients` is this rank's: float64 (N, 10), with zeros for the photos not seen."""
        gradient = ranks.sum(gradients.contiguous()).numpy().copy()
        gradient[~np.isfinite(gradient).all(1)] = 0
        rates = schedule.at(fraction)
        if self.moves_cameras:
            by_focal = gradient[:, at.LOG_FOCAL] - self._distances * gradient[:, at.FORWARD]
            gradient[:, at.LOG_FOCAL] = by_focal.sum() * (fraction >= _FOCAL_FROM)
            gradient[:, at.POSE] = np.einsum("nij,ni->nj", self._whitening, gradient[:, at.POSE])
        descent = self._descent(gradient)
        if self.moves_cameras:
            descent[:, at.SUBTLE] *= rates.subtle
            poses = self._values[:, at.POSE]
            least = _LEAST_ERROR
            if self._start.any():
                is_held = self._updates.max() <= schedule.patience
                least = 0.0 if is_held else float(np.interp(fraction, *_MENDED_ERROR))
            error = min(self._pose_prior.size(poses) + least, _MOST_ERROR)
            poses[:] = self._pose_prior.stepped(poses, rates.pose * error * descent[:, at.POSE])
            self._values[:, at.LOG_FOCAL] += rates.log_focal * descent[:, at.LOG_FOCAL]
        if self.learns_gains:
            log_gains = self._values[:, LOG_GAIN]
            log_gains[:] = self._gain_prior.stepped(
                log_gains, rates.log_gain * descent[:, LOG_GAIN]
            )
        self._read_values()

    def _descent(self, gradient: np.ndarray) -> np.ndarray:
        """Adam's direction. A photo that the round did not draw is left alone, moments and all."""
        seen = gradient != 0
        squares = gradient**2
        # With one scale for a whole pose, its step keeps the direction that whitening gave it.
        squares[:, at.POSE] = squares[:, at.POSE].mean(1, keepdims=True)
        mean, square = self._moments
        mean += seen * (1 - _BETA1) * (gradient - mean)
        square += seen * (1 - _BETA2) * (squares - square)
        self._updates += seen
        updates = np.maximum(self._updates, 1)
        correction = np.sqrt(1 - _BETA2**updates) / (1 - _BETA1**updates)
        return -correction * seen * mean / (np.sqrt(square) + 1e-30)
