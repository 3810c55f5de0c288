"""Structure from motion with pycolmap. Run as a program, on a Job saved as JSON.

It starts cheaply, and spends more only while photos are left out, and only near those. Features,
links and models are all kept in the job's scratch folder, so a second run skips what is done.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pycolmap

from raykiln.capture.features import (
    COARSE,
    FINE,
    FINEST,
    Detail,
    copy_without_features,
    extract_features,
)
from raykiln.capture.folding import discard_false_links, jumps, keep_longest_stretch
from raykiln.capture.job import Job
from raykiln.capture.links import Links
from raykiln.capture.mapping import Attempt, place_cameras, refine, save_model
from raykiln.capture.matching import best_pairs, successive_pairs

_NEIGHBOURS = 10
_THOROUGH_NEIGHBOURS = 30
_FINE_NEIGHBOURS = 3
"""A pair of photos with fine features takes ten times as long to match."""
_LAST_NEIGHBOURS = 15
_FINEST_PHOTOS = 2
_WORTH_GROWING = 0.7
"""A model with a smaller fraction of the photos may have had a poor start, so is begun anew."""
_MORE = "Placing more cameras"


class Search:
    """The best model so far, and the ways to a better one."""

    def __init__(self, job: Job) -> None:
        self.job = job
        detail = FINE if job.thorough else COARSE
        database = Path(job.scratch) / detail.database
        extract_features(job, database, detail)
        self.links = Links(database, job.threads)
        neighbours = _THOROUGH_NEIGHBOURS if job.thorough else _NEIGHBOURS
        self.links.compare(best_pairs(self.links.similarity, neighbours) | self._in_order(1))
        self.links.bridge()
        self.model: Any = None
        self._has_like_sides = False

    @property
    def left_out(self) -> set[int]:
        return set(range(len(self.links.names))) - self.links.placed(self.model)

    @property
    def within_reach(self) -> set[int]:
        """The photos that are left out, but have a link."""
        inliers = self.links.inliers()
        return {photo for photo in self.left_out if inliers[photo].any()}

    def place(self, attempt: Attempt) -> None:
        """Keep what this attempt gives if it places more photos."""
        links = self.links
        if not self.within_reach:
            return
        placed = len(links.placed(self.model))
        grows = placed >= _WORTH_GROWING * len(links.names) or attempt.structureless
        start = self.model if grows else None
        if self._has_like_sides and self.model:
            discard_false_links(self.model, links)  # there may be new ones
        model = place_cameras(self.job, links, attempt, start)
        if model and jumps(model, links):
            model = self._unfolded(model, attempt)
        if len(links.placed(model)) > placed:
            self.model = model

    def find_more_features(self, detail: Detail, photos: set[int]) -> None:
        """For these photos, and for those that they may be placed from."""
        before = self.links
        linked = {pair for pair, matches in before.matches.items() if len(matches)}
        strongest = best_pairs(before.inliers(), _FINE_NEIGHBOURS) & linked
        near = best_pairs(before.similarity, _FINE_NEIGHBOURS, photos)
        near |= {pair for pair in strongest | self._in_order(2) if photos.intersection(pair)}
        chosen = {photo for pair in near for photo in pair}
        database = Path(self.job.scratch) / detail.database
        if not database.exists():
            image_ids = [before.image_ids[photo] for photo in chosen]
            copy_without_features(before.database, database, image_ids)
        extract_features(self.job, database, detail)
        self.links = Links(database, self.job.threads)
        known = {pair for pair in before.matches if chosen.isdisjoint(pair)}
        cheap = {pair for pair in linked if not chosen.issuperset(pair)}
        self.links.compare(known | cheap | near | strongest | self._in_order(1))

    def compare_more_pairs(self) -> None:
        self.links.compare(best_pairs(self.links.similarity, _LAST_NEIGHBOURS, self.left_out))

    def _unfolded(self, folded: Any, attempt: Attempt) -> Any:
        self._has_like_sides = True
        discard_false_links(folded, self.links)
        again = replace(attempt, name=f"{attempt.name}-unfolded", label="Telling like sides apart")
        model = place_cameras(self.job, self.links, again) or folded
        keep_longest_stretch(model, self.links)
        return model

    def _in_order(self, reach: int) -> set[tuple[int, int]]:
        return successive_pairs(len(self.links.names), reach)


def main(job: Job) -> None:
    pycolmap.set_random_seed(0)
    search = Search(job)
    search.place(Attempt("first"))
    search.place(Attempt("lenient", _MORE, lenient=True))
    if search.left_out and not job.thorough:
        search.find_more_features(FINE, search.left_out)
        search.links.bridge()
        search.place(Attempt("fine", _MORE))
        search.place(Attempt("fine-lenient", _MORE, lenient=True))
    if search.left_out:
        search.compare_more_pairs()
        search.place(Attempt("more-pairs", _MORE, lenient=True))
    if search.model and 0 < len(search.within_reach) <= _FINEST_PHOTOS:
        search.find_more_features(FINEST, search.within_reach)
        search.place(Attempt("finest", _MORE, lenient=True))
    if search.model:
        search.place(Attempt("structureless", _MORE, lenient=True, structureless=True))
        refine(job, search.model)
        save_model(search.model, Path(job.model))


if __name__ == "__main__":
    main(Job(**json.loads(Path(sys.argv[1]).read_bytes())))
