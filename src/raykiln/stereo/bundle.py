"""Bundle adjustment of roughly posed cameras, and of one factor on their focal lengths.

Each point lies on a ray of the photo that it was found in, so it has one unknown: its inverse
depth. Those are eliminated from each Gauss-Newton step by the Schur complement.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from raykiln.geometry import corrections as at
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera

_POSE_DOUBT = 0.015
_FOCAL_DOUBT = 0.05
"""The prior's widths, in radians and as a logarithm. It settles what the matches leave open."""
_TOLERANCES = (*np.geomspace(30, 1, 8), *[0.5] * 10)
"""In pixels, for each step: a match that misses by more than this counts for little."""
_DEPTH_STEPS = 3
"""Enough, where the cameras are held still."""
_LONE_WEIGHT = 0.3
_NEAREST = 4
"""No point is more than this many times nearer than the subject."""
_LEAST_DEPTH = 1e-3


class Matches(NamedTuple):
    """A row for each time that a point was found again."""

    points: np.ndarray
    """Numbered from 0, with no gaps."""
    first_photos: np.ndarray
    first_rays: np.ndarray
    """(M, 3): (u, v, 1), by the given focal length."""
    second_photos: np.ndarray
    second_rays: np.ndarray


class Adjusted(NamedTuple):
    corrections: np.ndarray
    """(N, 7)"""
    misses: np.ndarray
    """(M,): the matches' reprojection errors, in pixels."""


class _Linearised(NamedTuple):
    errors: np.ndarray
    """(M, 2), in pixels. The rest are their derivatives."""
    by_nearness: np.ndarray
    by_cameras: np.ndarray
    """(M, 2, 13): the first photo's move and turn, the second's, and the log focal length."""


def adjust(
    cameras: Sequence[Camera], bounds: Bounds, matches: Matches, moves_cameras: bool = True
) -> Adjusted:
    basis = _basis(cameras, bounds)
    columns = _camera_columns(matches, len(cameras))
    unknowns = np.zeros(basis.shape[1])
    corrections = np.zeros((len(cameras), at.WIDTH))
    nearness = np.zeros(matches.points.max() + 1)
    nearness[matches.points] = 1 / at.subject_distances(cameras, bounds)[matches.first_photos]
    usual_nearness = nearness.copy()
    for tolerance in _TOLERANCES if moves_cameras else _TOLERANCES[:_DEPTH_STEPS]:
        errors, by_nearness, by_cameras = _linearised(cameras, corrections, nearness, matches)
        weights = _weights(np.linalg.norm(errors, axis=1), matches.points, tolerance)[:, None]
        errors = (errors * weights).ravel()
        by_point = _rows((by_nearness * weights)[..., None], matches.points[:, None], len(nearness))
        variances = 1 / (by_point.power(2).sum(0) + usual_nearness**-2)
        pulls = by_point.T @ errors
        if moves_cameras:
            by_camera = _rows(by_cameras * weights[..., None], columns, len(unknowns))
            coupling = by_camera.T @ by_point
            through_points = coupling.multiply(variances)
            local = _in_present_axes(corrections) @ basis
            reduced = local.T @ (by_camera.T @ by_camera - through_points @ coupling.T) @ local
            gradient = local.T @ (by_camera.T @ errors - through_points @ pulls) + unknowns
            step = -spsolve((reduced + sparse.identity(len(unknowns))).tocsc(), gradient)
            unknowns += step
            pulls += coupling.T @ (local @ step)
            corrections[:, at.POSE] = (basis @ unknowns)[:-1].reshape(-1, 6)
            corrections[:, at.LOG_FOCAL] = _FOCAL_DOUBT * unknowns[-1]
        nearness = np.clip(nearness - variances * pulls, 0, _NEAREST * usual_nearness)
    errors = _linearised(cameras, corrections, nearness, matches).errors
    return Adjusted(corrections, np.linalg.norm(errors, axis=1))


def _basis(cameras: Sequence[Camera], bounds: Bounds) -> sparse.csr_array:
    """All the moves and turns, then the log focal length, from unknowns with a unit normal prior.

    The prior is on how far the pictures move, which keeps the subject's place and size.
    """
    poses = sparse.block_diag(list(_POSE_DOUBT * at.whitening(cameras, bounds)))
    step_back = np.zeros((len(cameras), 6))
    step_back[:, at.FORWARD] = -_FOCAL_DOUBT * at.subject_distances(cameras, bounds)
    blocks = [[poses, step_back.reshape(-1, 1)], [None, np.array([[_FOCAL_DOUBT]])]]
    return sparse.csr_array(sparse.bmat(blocks))


def _in_present_axes(corrections: np.ndarray) -> sparse.csr_array:
    """From changes to the corrections to motions of the corrected cameras, to second order."""
    turns = corrections[:, None, at.TURN] * [[-1], [-0.5]]
    blocks = Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix()
    return sparse.csr_array(sparse.block_diag([*blocks, np.ones((1, 1))]))


def _weights(misses: np.ndarray, points: np.ndarray, tolerance: float) -> np.ndarray:
    """The roots of the weights of Cauchy's loss, which lets no camera go astray; and in the last
    steps of Geman and McClure's, on which wrong matches do not pull.

    One wrong match can be met by a point at a wrong depth. So a match counts for less unless
    others of the same point bear it out.
    """
    trust = 1 / (1 + (misses / tolerance) ** 2)
    witnesses = np.bincount(points, trust)[points] - trust
    robust = trust if tolerance == _TOLERANCES[-1] else np.sqrt(trust)
    return robust * np.clip(witnesses, _LONE_WEIGHT, 1) / np.sqrt(tolerance)


def _camera_columns(matches: Matches, count: int) -> np.ndarray:
    photos = matches.first_photos, matches.second_photos
    poses = [6 * numbers[:, None] + np.arange(6) for numbers in photos]
    return np.column_stack([*poses, np.full(len(matches.points), 6 * count)])


def _rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """(2M, width), from the `values` (M, 2, K) that stand in each match's `columns` (M, K)."""
    starts = np.arange(0, values.size + 1, values.shape[2])
    entries = values.ravel(), np.repeat(columns, 2, axis=0).ravel(), starts
    return sparse.csr_array(entries, shape=(len(starts) - 1, width))


def _linearised(
    cameras: Sequence[Camera], corrections: np.ndarray, nearness: np.ndarray, matches: Matches
) -> _Linearised:
    """Points are multiplied by their `nearness`, the inverse depth, so that they may be far off."""
    poses = np.stack([c.world_from_camera[:3] for c in at.corrected(cameras, corrections)])
    first, second = poses[matches.first_photos], poses[matches.second_photos]
    zoom = np.exp(corrections[0, at.LOG_FOCAL])
    nearness = nearness[matches.points, None]
    turn = second[..., :3].mT @ first[..., :3]
    baseline = np.einsum("mij,mi->mj", second[..., :3], first[..., 3] - second[..., 3])
    rays = matches.first_rays / (zoom, zoom, 1)
    points = np.einsum("mij,mj->mi", turn, rays) + nearness * baseline
    depths = np.maximum(points[:, 2:], _LEAST_DEPTH)
    seen = points[:, :2] / depths

    focal = np.array([camera.fx for camera in cameras])[matches.second_photos, None]
    by_point = np.concatenate([np.broadcast_to(np.eye(2), (len(seen), 2, 2)), -seen[..., None]], 2)
    by_point *= (focal * zoom / depths)[..., None]
    by_ray = by_point @ turn
    by_focal = (focal * zoom * seen)[..., None] - by_ray[..., :2] @ rays[:, :2, None]
    by_cameras = [
        by_ray * nearness[..., None],
        np.cross(rays[:, None], by_ray),
        -by_point * nearness[..., None],
        np.cross(by_point, points[:, None]),
        by_focal,
    ]
    return _Linearised(
        errors=focal * (zoom * seen - matches.second_rays[:, :2]),
        by_nearness=np.einsum("mij,mj->mi", by_point, baseline),
        by_cameras=np.concatenate(by_cameras, 2),
    )
