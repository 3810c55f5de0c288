"""The verified matches between pairs of photos, from which the cameras are placed."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from raykiln.capture.job import report
from raykiln.capture.matching import Pair, bridging_pairs, likely_pairs, likeness, match

_FIRM_INLIERS = 40
"""A weaker link seldom suffices to place a photo, so better ones are still looked for."""
_BRIDGING_ROUNDS = 3


class Links:
    """Photos are numbered in order of name."""

    def __init__(self, database: Path, threads: int) -> None:
        self.database = database
        self._threads = threads
        with pycolmap.Database.open(database) as opened:
            images = sorted(opened.read_all_images(), key=lambda image: image.name)
            self.image_ids = [image.image_id for image in images]
            self._cameras = [opened.read_camera(image.camera_id) for image in images]
            self._descriptors = [np.array(opened.read_descriptors(n).data) for n in self.image_ids]
            self._places = [opened.read_keypoints(n)[:, :2].astype(float) for n in self.image_ids]
        self.geometries: dict[Pair, Any] = {}

    def firm(self) -> set[Pair]:
        inliers = {pair: len(found.inlier_matches) for pair, found in self.geometries.items()}
        return {pair for pair, count in inliers.items() if count >= _FIRM_INLIERS}

    def compare_likely(self, neighbours: int) -> None:
        alike = likeness(self._descriptors)
        self.compare(likely_pairs(alike, neighbours))
        for _ in range(_BRIDGING_ROUNDS):
            self.compare(bridging_pairs(alike, self.firm(), self.geometries))

    def compare(self, pairs: set[Pair]) -> None:
        new = sorted(pairs - self.geometries.keys())
        total = len(self.geometries) + len(new)
        with ThreadPoolExecutor(self._threads) as pool:
            for pair, geometry in zip(new, pool.map(self._verify, new), strict=True):
                self.geometries[pair] = geometry
                report("Matching photos", len(self.geometries) / total)

    def save(self, pairs: Iterable[Pair]) -> None:
        """Leave these links in the database, and no others."""
        with pycolmap.Database.open(self.database) as opened, pycolmap.DatabaseTransaction(opened):
            opened.clear_two_view_geometries()
            for a, b in sorted(pairs):
                ids = self.image_ids[a], self.image_ids[b]
                opened.write_two_view_geometry(*ids, self.geometries[a, b])

    def _verify(self, pair: Pair) -> Any:
        a, b = pair
        matches = match(self._descriptors[a], self._descriptors[b])
        options = pycolmap.TwoViewGeometryOptions()
        options.ransac.random_seed, options.ransac.max_num_trials = 0, 2000
        return pycolmap.estimate_two_view_geometry(
            self._cameras[a], self._places[a], self._cameras[b], self._places[b], matches, options
        )
