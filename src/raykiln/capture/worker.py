"""Structure from motion with pycolmap. Run as a program, on a Job saved as JSON.

It starts cheaply, and spends more only while photos are left out, and only near those. Features,
links and models are all kept in the job's scratch folder, so a second run skips what is done.
"""

import json
import sys
from pathlib import Path
from typing import Any

import pycolmap

from raykiln.capture.features import copy_without_features, extract_features
from raykiln.capture.folding import is_folded, opposed, unfold
from raykiln.capture.job import Job
from raykiln.capture.links import Links
from raykiln.capture.mapping import Attempt, place_cameras, refine, save_model
from raykiln.capture.matching import best_pairs, successive_pairs

_NEIGHBOURS = 10
_THOROUGH_NEIGHBOURS = 30
_FINE_NEIGHBOURS = 3
"""A pair of photos with fine features takes twenty times as long to match."""
_LAST_NEIGHBOURS = 15
_WORTH_GROWING = 0.7
"""A model with a smaller fraction of the photos may have had a poor start, so is begun anew."""
_MORE = "Placing more cameras"


class Search:
    """The best model so far, and the ways to a better one."""

    def __init__(self, job: Job) -> None:
        self.job = job
        database = Path(job.scratch) / "first.db"
        extract_features(job, database, fine=job.thorough)
        self.links = Links(database, job.threads)
        neighbours = _THOROUGH_NEIGHBOURS if job.thorough else _NEIGHBOURS
        self.links.compare(best_pairs(self.links.similarity, neighbours) | self._in_order(1))
        self.links.bridge()
        self.model: Any = None

    @property
    def left_out(self) -> set[int]:
        return set(range(len(self.links.names))) - self.links.placed(self.model)

    def place(self, attempt: Attempt) -> None:
        """Keep what this attempt gives if it places more photos."""
        links = self.links
        if not links.inliers()[sorted(self.left_out)].any():
            return
        placed = len(links.placed(self.model))
        grows = placed >= _WORTH_GROWING * len(links.names) or attempt.structureless
        model = place_cameras(self.job, links, attempt, self.model if grows else None)
        if model and is_folded(model, links):
            model = unfold(self.job, links, model, attempt)
        if len(links.placed(model)) > placed:
            self.model = model

    def find_finer_features(self) -> None:
        """For the photos that are left out, and for those that they may be placed from."""
        coarse = self.links
        left_out = self.left_out
        near = best_pairs(coarse.similarity, _FINE_NEIGHBOURS, left_out)
        strongest = best_pairs(coarse.inliers(), _FINE_NEIGHBOURS)
        near |= {pair for pair in strongest | self._in_order(2) if left_out.intersection(pair)}
        chosen = {photo for pair in near for photo in pair}
        database = Path(self.job.scratch) / "fine.db"
        if not database.exists():
            image_ids = [coarse.image_ids[photo] for photo in chosen]
            copy_without_features(coarse.database, database, image_ids)
        extract_features(self.job, database, fine=True)
        self.links = Links(database, self.job.threads)
        cheap = {pair for pair in coarse.matches if not chosen.issuperset(pair)}
        self.links.compare(cheap | near | strongest | self._in_order(1))
        self.links.bridge()
        self._discard_opposed()

    def compare_more_pairs(self) -> None:
        self.links.compare(best_pairs(self.links.similarity, _LAST_NEIGHBOURS, self.left_out))

    def _discard_opposed(self) -> None:
        """Links that were made anew must not fold what has been unfolded."""
        if any(Path(self.job.scratch).glob("*-unfolded")):
            self.links.discard(opposed(self.model, self.links, self.links.matches))

    def _in_order(self, reach: int) -> set[tuple[int, int]]:
        return successive_pairs(len(self.links.names), reach)


def main(job: Job) -> None:
    pycolmap.set_random_seed(0)
    search = Search(job)
    search.place(Attempt("first"))
    if search.left_out and not job.thorough:
        search.find_finer_features()
        search.place(Attempt("fine", _MORE))
    if search.left_out:
        search.place(Attempt("lenient", _MORE, lenient=True))
    if search.left_out:
        search.compare_more_pairs()
        search.place(Attempt("more-pairs", _MORE, lenient=True))
    if search.left_out and search.model:
        search.place(Attempt("structureless", _MORE, lenient=True, structureless=True))
    if search.model:
        refine(job, search.model)
        save_model(search.model, Path(job.model))


if __name__ == "__main__":
    main(Job(**json.loads(Path(sys.argv[1]).read_bytes())))
