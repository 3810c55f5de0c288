"""The verified matches between pairs of photos, from which the cameras are placed."""

import functools
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from raykiln.capture.job import report
from raykiln.capture.matching import Pair, bridging_pairs, match, similarity
from raykiln.capture.progress import MATCHING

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
            pool = ThreadPoolExecutor(self._threads)
            try:
                for done, geometry in enumerate(pool.map(self._verify, unknown)):
                    opened.write_two_view_geometry(*self._ids(unknown[done]), geometry)
                    report(MATCHING, (done + 1) / len(unknown))
            finally:
                pool.shutdown(cancel_futures=True)
            for pair in new:
                self.matches[pair] = opened.read_two_view_geometry(*self._ids(pair)).inlier_matches

    def discard(self, pairs: Iterable[Pair]) -> None:
        """Take these links for false. Their pairs are not compared again."""
        with pycolmap.Database.open(self.database) as opened, pycolmap.DatabaseTransaction(opened):
            for pair in pairs:
                opened.update_two_view_geometry(*self._ids(pair), pycolmap.TwoViewGeometry())
                self.matches[pair] = self.matches[pair][:0]

    def only(self, pairs: set[Pair], database: Path) -> "Links":
        """A copy, in `database`, that holds the links of these pairs and no others."""
        self.compare(pairs)
        shutil.copyfile(self.database, database)
        copy = Links(database, self._threads)
        copy.compare(set(self.matches))
        copy.discard(self.matches.keys() - pairs)
        return copy

    def _ids(self, pair: Pair) -> tuple[int, int]:
        return self.image_ids[pair[0]], self.image_ids[pair[1]]

    def _verify(self, pair: Pair) -> Any:
        a, b = pair
        options = pycolmap.TwoViewGeometryOptions()
        options.ransac.random_seed = 0
        options.ransac.max_num_trials = 2000
        return pycolmap.estimate_two_view_geometry(
            camera1=self._cameras[a],
            points1=self.keypoints[a],
            camera2=self._cameras[b],
            points2=self.keypoints[b],
            matches=match(self._descriptors[a], self._descriptors[b]),
            options=options,
        )
