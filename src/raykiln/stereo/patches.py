"""Finds corners of one photo again in others, to a fraction of a pixel, given rough poses.

The poses say how a patch is turned and scaled from one photo to the next, and roughly where it can
be. So plain correlation can choose among the corners, and needs no invariant descriptor.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from raykiln.geometry.camera import Camera
from raykiln.stereo.photos import SmallPhoto

_CORNERS = 400
_CORNER_GAP = 3
_LEAST_CONTRAST = 1.0
"""Grey levels a pixel, in a corner's weaker direction."""
_OFFSETS = torch.cartesian_prod(*[torch.arange(-4.0, 5)] * 2)
"""(P, 2): a patch's samples, in units of its spacing."""
_CHOOSING_SPACING = 2.0
_FITTING_SPACING = 1.25
_MARGIN = 6
_WIDEST_MISS = 0.1
"""In radians: how far a match may be from its epipolar plane."""
_LEAST_LIKENESS = 0.6
_AMBIGUITY = 0.65
"""The best patch's difference must be under this fraction of the second best's (Lowe 2004)."""
_FITTING_STEPS = 4
_STIFFNESS = 0.02
"""Damps a patch's change of shape."""
_LEAST_FITTED_LIKENESS = 0.9


class Corners(NamedTuple):
    camera: Camera
    """It has no distortion."""
    greys: Tensor
    """float16 (H, W), slightly blurred."""
    places: Tensor
    """(K, 2): x and y, in pixels."""

    def rays(self, places: Tensor) -> np.ndarray:
        """(K, 3): the (u, v, 1) of each place."""
        camera = self.camera
        centred = (places.double().numpy() - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        return np.column_stack([centred, np.ones(len(centred))])


def find_corners(photo: SmallPhoto) -> Corners:
    """The strongest, by the measure of Shi and Tomasi (1994). Those on a silhouette are left out,
    since each photo sees another point there."""
    greys = ndimage.gaussian_filter(photo.greys, 0.8)
    by_y, by_x = np.gradient(greys)
    xx, xy, yy = (ndimage.uniform_filter(part, 5) for part in (by_x**2, by_x * by_y, by_y**2))
    strengths = (xx + yy) / 2 - np.sqrt(((xx - yy) / 2) ** 2 + xy**2)
    is_corner = strengths == ndimage.maximum_filter(strengths, 2 * _CORNER_GAP + 1)
    is_corner &= ndimage.minimum_filter(photo.shown, 2 * _MARGIN + 1, mode="constant")
    rows, columns = np.nonzero(is_corner & (strengths > _LEAST_CONTRAST**2))
    best = np.argsort(-strengths[rows, columns])[:_CORNERS]
    places = torch.from_numpy(np.column_stack([columns, rows])[best] + 0.5).float()
    return Corners(photo.camera, torch.from_numpy(greys).half(), places)


def find_again(own: Corners, other: Corners, zoom: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices (M,) of some of `own`'s corners, and the rays (M, 3) along which `other` sees them.

    `zoom` is how much nearer `other` is to the subject. A few of the matches are wrong.
    """
    if min(len(own.places), len(other.places)) < 2:
        return np.empty(0, int), np.empty((0, 3))
    shape = _patch_shape(own.camera, other.camera, zoom)
    greys = own.greys.float(), other.greys.float()
    offsets = _CHOOSING_SPACING * _OFFSETS
    ours = _normalised(_sampled(greys[0], own.places[:, None] + offsets))
    theirs = _normalised(_sampled(greys[1], other.places[:, None] + offsets @ shape.T))
    likeness = (ours @ theirs.T).masked_fill_(~_could_meet(own, other), -1)
    (best, second), (partners, _) = (part.T for part in likeness.topk(2))
    is_clear = (best > _LEAST_LIKENESS) & (1 - best < _AMBIGUITY * (1 - second))
    (chosen,) = (is_clear & (best == likeness.amax(0)[partners])).nonzero().T
    places, fits = _fitted(*greys, own.places[chosen], other.places[partners[chosen]], shape)
    return chosen[fits].numpy(), other.rays(places[fits])


def _patch_shape(own: Camera, other: Camera, zoom: float) -> Tensor:
    """(2, 2): from offsets in one picture to those in the other, for a patch that faces both."""
    turn = other.world_from_camera[:3, :3].T @ own.world_from_camera[:3, :3]
    angle = np.arctan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1])
    roll = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return torch.from_numpy(roll * zoom * other.fx / own.fx).float()


def _could_meet(own: Corners, other: Corners) -> Tensor:
    """bool (K, L): whether two corners' rays nearly lie in one plane."""
    rays = [c.rays(c.places) @ c.camera.world_from_camera[:3, :3].T for c in (own, other)]
    ours, theirs = (functional.normalize(torch.from_numpy(ray).float()) for ray in rays)
    baseline = torch.from_numpy(other.camera.position - own.camera.position).float()
    normals = torch.linalg.cross(ours, functional.normalize(baseline[None]))
    return (normals @ theirs.T).abs_() < _WIDEST_MISS


def _sampled(greys: Tensor, places: Tensor) -> Tensor:
    grid = places * (2 / torch.tensor(greys.shape[::-1])) - 1
    return functional.grid_sample(
        greys[None, None], grid[None], padding_mode="border", align_corners=False
    )[0, 0]


def _normalised(patches: Tensor) -> Tensor:
    return functional.normalize(patches - patches.mean(1, keepdim=True))


def _fitted(
    ours: Tensor, theirs: Tensor, corners: Tensor, guesses: Tensor, shape: Tensor
) -> tuple[Tensor, Tensor]:
    """Each patch's place in `theirs`, under the affine warp that fits best; and whether it fits.

    This is the inverse compositional algorithm of Baker and Matthews (2004).
    """
    offsets = _FITTING_SPACING * _OFFSETS
    terms = functional.pad(offsets, (0, 1), value=1)
    places = corners[:, None] + offsets
    patches = _sampled(ours, places)
    contrasts = (patches - patches.mean(1, keepdim=True)).norm(dim=1)
    patches = _normalised(patches)
    slopes = [_sampled(ours, places + d) - _sampled(ours, places - d) for d in torch.eye(2) / 2]
    changes = torch.cat([slope[..., None] * terms for slope in slopes], 2)
    changes = (changes - changes.mean(1, keepdim=True)) / contrasts[:, None, None]
    normal = changes.mT @ changes + torch.diag(torch.tensor([_STIFFNESS, _STIFFNESS, 1e-6] * 2))
    solver = torch.linalg.solve(normal, changes.mT)

    warps = torch.cat([shape.expand(len(guesses), 2, 2), guesses[..., None]], 2)
    for _ in range(_FITTING_STEPS):
        seen = _normalised(_sampled(theirs, terms @ warps.mT))
        warps -= warps[..., :2] @ (solver @ (seen - patches)[..., None]).view(-1, 2, 3)
    seen = _normalised(_sampled(theirs, terms @ warps.mT))
    return warps[..., 2], (seen * patches).sum(1) > _LEAST_FITTED_LIKENESS
