"""Finds the photos that a model has probably put in the wrong place.

A small reprojection error proves little, since COLMAP drops the matches that do not fit. So the
model is held against all the verified matches: where a photo's keypoint matches one that has a 3D
point, that point should be seen at the keypoint. Where neither has a point, their rays should meet.
"""

from typing import Any

import numpy as np

from raykiln.capture.links import Links

_TOLERANCE_PIXELS = 8.0
_MAX_CONTRADICTED = 0.25
"""Of a photo's matches. Well placed photos stay under 0.1, and a misplaced one had 0.3 and more."""
_FALSE_LINK_CONTRADICTED = 0.9
"""Such a link may join two things that only look alike, so it blames neither photo by itself."""
_MIN_SHARED_POINTS = 10
"""That two other photos also see. Points of one pair fit any distance between its cameras."""


def misplaced_photos(model: Any, links: Links) -> set[int]:
    images = {photo: model.image(links.image_ids[photo]) for photo in links.placed(model)}
    points, shared = _seen_points(model, links)
    tested = np.zeros((2, len(links.names)))  # by all links, and by the credible ones
    contradicted = np.zeros_like(tested)
    for (a, b), matches in links.matches.items():
        if a not in images or b not in images or not len(matches):
            continue
        in_a, in_b = matches.T
        pointless = np.isnan(points[a][in_a, 0]) & np.isnan(points[b][in_b, 0])
        fits = np.concatenate(
            [
                _fits(images[a], points[b][in_b], links.keypoints[a][in_a]),
                _fits(images[b], points[a][in_a], links.keypoints[b][in_b]),
                _rays_meet(
                    images[a],
                    links.keypoints[a][in_a[pointless]],
                    images[b],
                    links.keypoints[b][in_b[pointless]],
                ),
            ]
        )
        misses = len(fits) - fits.sum()
        rows = 2 if misses < _FALSE_LINK_CONTRADICTED * len(fits) else 1
        tested[:rows, [a, b]] += len(fits)
        contradicted[:rows, [a, b]] += misses
    of_all, of_credible = contradicted / np.maximum(tested, 1)
    doubtful = (of_all > 0.5) | (of_credible > _MAX_CONTRADICTED) | (shared < _MIN_SHARED_POINTS)
    return {photo for photo in images if doubtful[photo]}


def _seen_points(model: Any, links: Links) -> tuple[list[np.ndarray], np.ndarray]:
    """For each photo: its keypoints' 3D points or NaN, and how many of them three photos see."""
    photos = {image_id: photo for photo, image_id in enumerate(links.image_ids)}
    points = [np.full((len(keypoints), 3), np.nan) for keypoints in links.keypoints]
    shared = np.zeros(len(photos), int)
    for point in model.points3D.values():
        track = point.track.elements
        for sighting in track:
            photo = photos[sighting.image_id]
            points[photo][sighting.point2D_idx] = point.xyz
            shared[photo] += len(track) > 2
    return points, shared


def _fits(image: Any, points: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """For each point that is not NaN, whether the image sees it at its keypoint."""
    known = ~np.isnan(points[:, 0])
    pose = image.cam_from_world().matrix()
    seen_at = image.camera.img_from_cam(points[known] @ pose[:, :3].T + pose[:, 3])
    return np.linalg.norm(seen_at - keypoints[known], axis=1) < _tolerance(image.camera)


def _rays_meet(first: Any, in_first: np.ndarray, second: Any, in_second: np.ndarray) -> np.ndarray:
    """For each match, whether its two rays and the line between the cameras lie in one plane."""
    baseline = second.projection_center() - first.projection_center()
    rays = _rays(first, in_first)
    normals = np.cross(baseline, _rays(second, in_second))
    spread = np.hypot(
        np.linalg.norm(normals, axis=1), np.linalg.norm(np.cross(baseline, rays), axis=1)
    )
    radians = _tolerance(first.camera) / first.camera.mean_focal_length() / 2
    return np.abs((rays * normals).sum(1)) <= radians * spread


def _rays(image: Any, keypoints: np.ndarray) -> np.ndarray:
    """Unit vectors in the world."""
    on_plane = image.camera.cam_from_img(keypoints).reshape(-1, 2)
    rays = np.column_stack([on_plane, np.ones(len(on_plane))])
    return (
        rays / np.linalg.norm(rays, axis=1, keepdims=True) @ image.cam_from_world().matrix()[:, :3]
    )


def _tolerance(camera: Any) -> float:
    """Keypoints were found in a shrunk copy of a large photo, so are less exact there."""
    return _TOLERANCE_PIXELS * max(camera.width / 2000, camera.height / 2000, 1)
