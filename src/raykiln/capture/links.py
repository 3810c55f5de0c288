"""The verified matches between pairs of photos, from which the cameras are placed."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from raykiln.capture.job import in_parallel
from raykiln.capture.matching import Pair, bridging_pairs, match, similarity
from raykiln.capture.progress import MATCHING

_MIN_INLIERS = 15
_TOLERANCE = 0.002
"""Of a photo's longer side. It allows for distortion, which is not known yet."""
_FIRM_INLIERS = 40
"""A weaker link seldom suffices to place a photo, so better ones are still looked for."""
_BRIDGING_ROUNDS = 3


class Links:
    """Photos are numbered in order of name. The database keeps every pair that was compared."""

    def __init__(self, database: Path, threads: int) -> None:
        self.database = database
        self._threads = threads
        with pycolmap.Database.open(database) as opened:
            images = sorted(opened.read_all_images(), key=lambda image: image.name)
            self.names = [image.name for image in images]
            self.image_ids = [image.image_id for image in images]
            self.keypoints = [opened.read_keypoints(n)[:, :2].astype(float) for n in self.image_ids]
            self._cameras = [opened.read_camera(image.camera_id) for image in images]
            self._descriptors = [np.array(opened.read_descriptors(n).data) for n in self.image_ids]
        self.matches: dict[Pair, np.ndarray] = {}
        """For each compared pair, the keypoints (inliers, 2) that match. Often there are none."""

    @functools.cached_property
    def similarity(self) -> np.ndarray:
        """(photos, photos), at a glance."""
        return similarity(self._descriptors)

    def inliers(self) -> np.ndarray:
        """(photos, photos): how many matches each pair has."""
        counts = np.zeros((len(self.names),) * 2, int)
        for (a, b), matches in self.matches.items():
            counts[a, b] = counts[b, a] = len(matches)
        return counts

    def matched(self, pair: Pair, matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the matches are, in each of the two photos."""
        return self.keypoints[pair[0]][matches[:, 0]], self.keypoints[pair[1]][matches[:, 1]]

    def camera(self, photo: int, model: Any) -> Any:
        """The photo's lens as `model` has refined it, or else the first guess."""
        guess = self._cameras[photo]
        return model.camera(guess.camera_id) if model.exists_camera(guess.camera_id) else guess

    def tolerance(self, photo: int) -> float:
        """How many pixels a true match may lie off its epipolar line."""
        camera = self._cameras[photo]
        side = max(camera.width, camera.height, 1000)
        return _TOLERANCE * side * (2 if "FISHEYE" in camera.model.name else 1)

    def firm(self) -> set[Pair]:
        return {pair for pair, matches in self.matches.items() if len(matches) >= _FIRM_INLIERS}

    def placed(self, model: Any) -> set[int]:
        """The photos that have a pose in `model`, which may be None."""
        image_ids = set(model.reg_image_ids() if model else ())
        return {photo for photo, image_id in enumerate(self.image_ids) if image_id in image_ids}

    def bridge(self) -> None:
        """Look for links between groups of photos that no firm link joins."""
        for _ in range(_BRIDGING_ROUNDS):
            self.compare(bridging_pairs(self.similarity, self.firm(), self.matches))

    def compare(self, pairs: set[Pair]) -> None:
        new = sorted(pairs - self.matches.keys())
        with pycolmap.Database.open(self.database) as opened:
            unknown = [p for p in new if not opened.exists_two_view_geometry(*self._ids(p))]
            for pair, geometry in in_parallel(self._verify, unknown, self._threads, MATCHING):
                opened.write_two_view_geometry(*self._ids(pair), geometry)
            for pair in new:
                self.matches[pair] = opened.read_two_view_geometry(*self._ids(pair)).inlier_matches

    def discard(self, pairs: Iterable[Pair]) -> None:
        """Take these links for false. Their pairs are not compared again."""
        with pycolmap.Database.open(self.database) as opened, pycolmap.DatabaseTransaction(opened):
            for pair in pairs:
                opened.update_two_view_geometry(*self._ids(pair), pycolmap.TwoViewGeometry())
                self.matches[pair] = self.matches[pair][:0]

    def _ids(self, pair: Pair) -> tuple[int, int]:
        return self.image_ids[pair[0]], self.image_ids[pair[1]]

    def _verify(self, pair: Pair) -> Any:
        """The matches that one fundamental matrix explains.

        COLMAP's own verification fits three kinds of model, and takes up to ten times as long.
        """
        a, b = pair
        matches = match(self._descriptors[a], self._descriptors[b])
        in_a, in_b = self.matched(pair, matches)
        tolerance = max(map(self.tolerance, pair))
        # What keeps its place in the picture is a time stamp, or dirt on the lens.
        moved = np.linalg.norm(in_a - in_b, axis=1) > tolerance / 2
        geometry = pycolmap.TwoViewGeometry()
        if moved.sum() < _MIN_INLIERS:
            return geometry
        options = pycolmap.RANSACOptions(
            max_error=tolerance,
            min_num_trials=30,
            max_num_trials=2000,
            confidence=0.999,
            random_seed=0,
        )
        fit = pycolmap.estimate_fundamental_matrix(in_a[moved], in_b[moved], options)
        if fit and fit["num_inliers"] >= _MIN_INLIERS:
            geometry.config = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED
            geometry.F = fit["F"]
            geometry.inlier_matches = matches[moved][fit["inlier_mask"]]
        return geometry
