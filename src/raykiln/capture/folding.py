"""Undoes a circle of cameras that was folded in half because two sides of the subject look alike.

That happens with a can whose label is printed twice. Only the photos' order gives it away.
"""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from raykiln.capture.job import Job
from raykiln.capture.links import Links
from raykiln.capture.mapping import Attempt, place_cameras
from raykiln.capture.matching import Pair, successive_pairs

_WIDEST_MATCH = math.radians(100)
"""SIFT does not know a surface again from so far round."""
_MOST = 0.8


def is_folded(model: Any, links: Links) -> bool:
    """Whether photos that were taken in order jump to the far side of the subject."""
    successive = successive_pairs(len(links.names), reach=1)
    linked = {pair for pair in successive if len(links.matches.get(pair, ()))}
    return len(linked) >= _MOST * len(successive) and bool(opposed(model, links, linked))


def unfold(job: Job, links: Links, folded: Any, attempt: Attempt) -> Any:
    """Trust the photos' order first. Then close loops, with the links that agree with it."""
    nearby = successive_pairs(len(links.names), reach=4)
    with tempfile.TemporaryDirectory(dir=job.scratch) as folder:
        in_order = links.only(nearby, Path(folder) / "chain.db")
        chain = place_cameras(
            job,
            in_order,
            replace(attempt, name=f"{attempt.name}-chain", label="Telling like sides apart"),
        )
    if len(links.placed(chain)) < _MOST * len(links.placed(folded)):
        return folded
    links.discard(opposed(chain, links, links.matches))
    return place_cameras(job, links, replace(attempt, name=f"{attempt.name}-unfolded")) or chain


def opposed(model: Any, links: Links, pairs: Iterable[Pair]) -> set[Pair]:
    """The pairs whose cameras, in `model`, are turned too far apart to truly match."""
    rotations = {
        photo: model.image(links.image_ids[photo]).cam_from_world().rotation
        for photo in links.placed(model)
    }
    known = ((a, b) for a, b in pairs if a in rotations and b in rotations)
    return {(a, b) for a, b in known if rotations[a].angle_to(rotations[b]) > _WIDEST_MATCH}
