"""What the camera rig assumes where the photos cannot tell, or can hardly tell.

Some changes to the cameras are matched by a change to the scene, so training would let them wander.
That costs the training photos nothing, but every other view of the scene goes wrong. So the changes
that all photos share are forbidden, and corrections that look like mere wandering are faded out.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import torch
from scipy.spatial import KDTree

from raykiln.geometry.camera import Camera
from raykiln.geometry.corrections import similarities
from raykiln.geometry.harmonics import sh_basis

_FADING = 0.2
"""The fraction of a needless correction that a photo's step takes back."""
_POSE_ERROR = (1e-3, 2e-3)
"""In radians. Poses whose pictures had to move this far were surely good, and surely not."""
_SHINE_ROUGHNESS = (0.012, 0.022)
"""Log gains this near to a smooth function of the direction are surely shine, and surely not."""
_SHINE_SLOPE = 0.07
"""How much a scene's own log brightness typically changes, as the view turns by a radian."""
_SHINE_TREND = (0.05, 0.1)
"""A trend in the log gains that is this large may well be shine, and surely is not."""
_PHOTOS_PER_TERM = 4


def _fading(size: float, limits: tuple[float, float], steps: np.ndarray) -> float:
    return float(np.interp(size, limits, (_FADING, 0)) * steps.any(1).mean())


class PosePrior:
    def __init__(self, cameras: Sequence[Camera], whitening: np.ndarray, were_rough: bool) -> None:
        self._were_rough = were_rough
        self._whitening = whitening
        self._inverse = np.linalg.inv(whitening)
        drifts = self._inverse @ similarities(cameras)
        self._drifts = scipy.linalg.orth(drifts.reshape(-1, drifts.shape[2]))

    def size(self, poses: np.ndarray) -> float:
        """The typical angle by which moves and turns (N, 6) shift a camera's picture."""
        return float(np.linalg.norm(self._inverse @ poses[..., None]) / np.sqrt(len(poses)))

    def stepped(self, poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Moves and turns (N, 6), after `steps` in whitened coordinates."""
        whitened = ((self._inverse @ poses[..., None])[..., 0] + steps).ravel()
        whitened -= self._drifts @ (whitened @ self._drifts)
        if not self._were_rough:
            whitened *= 1 - _fading(self.size(poses), _POSE_ERROR, steps)
        return (self._whitening @ whitened.reshape(-1, 6, 1))[..., 0]


class GainPrior:
    """A glossy subject is brighter from some sides, and gains would take that from it. Unlike a
    camera's exposure, its brightness is very nearly a smooth function of the direction.

    So gains that are smooth are faded out. Of gains that jump about between neighbouring photos,
    only the trend with the direction is, and only where shine is likely to add more to it than the
    jumps do by chance. Gains that are steady but for a few jumps are kept whole.
    """

    def __init__(self, cameras: Sequence[Camera]) -> None:
        most_terms = max(len(cameras) / _PHOTOS_PER_TERM, 1)
        terms = max(count for count in (1, 4, 9) if count <= most_terms)
        directions = np.stack([camera.forward for camera in cameras])
        self._smooth = scipy.linalg.orth(sh_basis(torch.from_numpy(directions), terms).numpy())
        trends, spreads, _ = np.linalg.svd(directions - directions.mean(0), full_matrices=False)
        self._trends = trends
        self._shines = _SHINE_SLOPE * spreads * (terms > 1)
        self._neighbours = KDTree(directions).query(directions, [min(2, len(cameras))])[1][:, 0]

    def stepped(self, log_gains: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """(N, 3), with a mean of zero."""
        log_gains = log_gains + steps
        log_gains -= log_gains.mean(0)
        rough = log_gains - self._smooth @ (self._smooth.T @ log_gains)
        freedom = max(len(rough) - self._smooth.shape[1], 1)
        roughness = np.sqrt(np.square(rough).mean(1).sum() / freedom)
        jump = np.median(np.abs(log_gains - log_gains[self._neighbours]))
        trends = self._trends[:, (self._shines > roughness) & (jump > _SHINE_ROUGHNESS[1])]
        trend = trends @ (trends.T @ log_gains)
        log_gains -= trend * _fading(float(trend.std()), _SHINE_TREND, steps)
        return log_gains * (1 - _fading(roughness, _SHINE_ROUGHNESS, steps))
