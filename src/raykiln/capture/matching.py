"""Which photos to compare, and which of their features match. Plain NumPy.

Comparing every pair is quadratic, and comparing neighbours by name needs ordered photos. So each
photo is summed up in one vector (VLAD; Jégou et al. 2010), and is compared only with those most
like it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

Pair = tuple[int, int]
"""Two photos' numbers, the lower first."""

_WORDS = 64
_VOCABULARY_SAMPLE = 30_000
_MAX_RATIO = 0.8
"""Of the distances to the nearest and the second nearest descriptor."""
_MAX_DISTANCE = 0.7
_BRIDGES_PER_GROUP = 12
_QUERIES_AT_ONCE = 256
"""Their cosines stay in the cache. A whole table of 8,000 by 8,000 would take 256 MB."""


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def similarity(descriptors: Sequence[np.ndarray]) -> np.ndarray:
    """(photos, photos), from each photo's descriptors (features, 128). Higher is more alike."""
    stride = sum(map(len, descriptors)) // _VOCABULARY_SAMPLE + 1
    sample = unit_rows(np.concatenate([each[::stride] for each in descriptors]))
    if not len(sample):
        return np.zeros((len(descriptors),) * 2)
    words = sample[np.random.default_rng(0).choice(len(sample), _WORDS)]
    for _ in range(6):
        sums, counts = _sums_by_word(sample, words)
        means = sums / np.maximum(counts, 1)
        words = unit_rows(means)
    summaries = np.empty((len(descriptors), words.size), np.float32)
    for summary, each in zip(summaries, descriptors, strict=True):
        sums, counts = _sums_by_word(unit_rows(each), words)
        # A word counts once however often it occurs, so that wallpaper does not swamp the rest.
        summary[:] = unit_rows(sums - counts * means).ravel()
    return summaries @ summaries.T


def best_pairs(scores: np.ndarray, count: int, photos: Iterable[int] | None = None) -> set[Pair]:
    """Each photo, or each of `photos`, with the `count` others that score highest with it."""
    pairs = set()
    for a in range(len(scores)) if photos is None else photos:
        others = [b for b in np.argsort(-scores[a])[: count + 1].tolist() if b != a]
        pairs |= {(min(a, b), max(a, b)) for b in others[:count]}
    return pairs


def successive_pairs(count: int, reach: int) -> set[Pair]:
    return {(a, b) for a in range(count) for b in range(a + 1, min(a + reach + 1, count))}


def bridging_pairs(similar: np.ndarray, linked: Iterable[Pair], tried: Iterable[Pair]) -> set[Pair]:
    """The likeliest untried pairs between groups of photos that no link joins yet."""
    groups = np.arange(len(similar))
    for a, b in linked:
        groups[groups == groups[a]] = groups[b]
    scores = np.where(groups[:, None] == groups, -np.inf, similar)
    for a, b in tried:
        scores[a, b] = scores[b, a] = -np.inf
    pairs = set()
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        best = np.argsort(-scores[members], axis=None)[:_BRIDGES_PER_GROUP]
        for a, b in zip(members[best // len(similar)], best % len(similar), strict=True):
            if scores[a, b] > -np.inf:
                pairs.add((int(min(a, b)), int(max(a, b))))
    return pairs


def match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(matches, 2): descriptors that are each other's nearest, and pass Lowe's ratio test."""
    if min(len(first), len(second)) < 2:
        return np.empty((0, 2), np.uint32)
    first = unit_rows(first)
    second = unit_rows(second)
    nearest, distance, next_distance = _two_nearest(first, second)
    kept = np.flatnonzero((distance < _MAX_RATIO * next_distance) & (distance < _MAX_DISTANCE))
    # Few pass, so looking back from those alone costs little.
    back, _, _ = _two_nearest(second[nearest[kept]], first)
    kept = kept[back == kept]
    return np.column_stack([kept, nearest[kept]]).astype(np.uint32)


def _two_nearest(
    queries: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's nearest candidate, the angle to it, and the angle to the second nearest."""
    nearest = np.empty(len(queries), np.intp)
    largest = np.empty((2, len(queries)), np.float32)
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        part = slice(start, start + _QUERIES_AT_ONCE)
        cosines = queries[part] @ candidates.T
        rows = np.arange(len(cosines))
        nearest[part] = cosines.argmax(1)
        largest[0, part] = cosines[rows, nearest[part]]
        cosines[rows, nearest[part]] = -1
        largest[1, part] = cosines.max(1)
    distance, next_distance = np.arccos(np.minimum(largest, 1))
    return nearest, distance, next_distance


def _sums_by_word(vectors: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum (words, 128) and count (words, 1) of the vectors nearest to each word."""
    members = np.eye(len(words), dtype=np.float32)[(vectors @ words.T).argmax(1)].T
    return members @ vectors, members.sum(1, keepdims=True)
