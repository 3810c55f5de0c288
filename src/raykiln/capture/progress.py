"""One measure of progress over all the stages of finding poses."""

from collections.abc import Callable

Listener = Callable[[float, str], None]
"""Hears how much is done, from 0 to 1, and the name of the stage."""

GATHERING = "Gathering photos"
PICKING = "Picking sharp frames"
FINDING = "Finding features"
MATCHING = "Matching photos"
PLACING = "Placing cameras"
REFINING = "Refining"

_FRACTIONS = {
    GATHERING: 0.08,
    PICKING: 0.25,
    FINDING: 0.25,
    MATCHING: 0.3,
    PLACING: 0.6,
    REFINING: 1.0,
}
"""Of the time that is left when the stage first begins."""
_OTHER_FRACTION = 0.15
"""Nobody knows beforehand how many more stages the photos that are left out will need."""


class OverallProgress:
    """Hears the progress of each stage, and tells `listener` that of the whole. It never falls."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._fractions = dict(_FRACTIONS)
        self._stage = ""
        self._start = 0.0
        self._end = 0.0
        self._done = 0.0

    def __call__(self, done: float, stage: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._start = self._end
            self._end += (1 - self._end) * self._fractions.pop(stage, _OTHER_FRACTION)
        self._done = max(self._done, self._start + min(done, 1) * (self._end - self._start))
        self._listener(self._done, stage)
