"""Undoes a model that has taken one side of the subject for another.

That happens where two sides look alike, as on a can with its label printed twice. The photos'
order tells them apart: adding up the turns from each photo to the next says which way each faces.
"""

import itertools
import math
from typing import Any

import pycolmap

from raykiln.capture.links import Links
from raykiln.capture.matching import Pair, successive_pairs

_IN_ORDER = 0.8
"""Photos are taken to be in order if this fraction of them is linked to the next."""
_SUSPECT_TURN = math.radians(60)
_MAX_DISAGREEMENT = math.radians(75)
"""Far more than errors add up to, and less than the turn from one side of a box to the next."""


def jumps(model: Any, links: Links) -> list[Pair]:
    """The steps from one placed photo to the next that lead to another side of the subject."""
    linked = {pair for pair, matches in links.matches.items() if len(matches)}
    successive = successive_pairs(len(links.names), reach=1)
    if len(linked & successive) < _IN_ORDER * len(successive):
        return []
    found = []
    # The photo at a jump fits neither side, so may have been left out.
    for first, last in itertools.pairwise(sorted(links.placed(model))):
        before, after = (model.image(links.image_ids[photo]) for photo in (first, last))
        turn = after.cam_from_world().rotation * before.cam_from_world().rotation.inverse()
        chained = linked.issuperset(itertools.pairwise(range(first, last + 1)))
        if chained and turn.angle() > _SUSPECT_TURN:
            expected = _headings(model, links, range(first, last + 1))[-1]
            if turn.angle_to(expected) > _MAX_DISAGREEMENT:
                found.append((first, last))
    return found if len(found) > 1 or links.firm().intersection(found) else []  # else, chance


def discard_false_links(model: Any, links: Links) -> None:
    """Those whose own turn is not what the photos between them add up to. `model` gives lenses."""
    headings = _headings(model, links, range(len(links.names)))
    turns = {pair: _turn(model, links, pair) for pair in links.matches}
    links.discard(
        (a, b)
        for (a, b), turn in turns.items()
        if turn is not None
        and turn.angle_to(headings[b] * headings[a].inverse()) > _MAX_DISAGREEMENT
    )


def keep_longest_stretch(model: Any, links: Links) -> None:
    """Leave out all photos but the most that have no jump between them."""
    placed = links.placed(model)
    bounds = [0, *(last for _, last in jumps(model, links)), len(links.names)]
    stretches = [placed.intersection(range(*ends)) for ends in itertools.pairwise(bounds)]
    for photo in placed - max(stretches, key=len):
        model.deregister_frame(model.image(links.image_ids[photo]).frame_id)


def _headings(model: Any, links: Links, photos: range) -> list[Any]:
    """The rotation from the first photo to each. A step without a link counts as no turn."""
    headings = [pycolmap.Rotation3d()]
    for pair in itertools.pairwise(photos):
        turn = _turn(model, links, pair)
        headings.append(headings[-1] if turn is None else turn * headings[-1])
    return headings


def _turn(model: Any, links: Links, pair: Pair) -> Any:
    """The rotation from the first camera to the second, by their own matches. Or None."""
    matches = links.matches.get(pair)
    if matches is None or not len(matches):
        return None
    first, second = (links.camera(photo, model) for photo in pair)
    options = pycolmap.RANSACOptions(
        max_error=links.tolerance(pair[0]), min_num_trials=20, max_num_trials=200, random_seed=0
    )
    fit = pycolmap.estimate_essential_matrix(*links.matched(pair, matches), first, second, options)
    return fit["cam2_from_cam1"].rotation if fit else None
