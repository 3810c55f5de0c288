import numpy as np
from scipy.spatial.distance import cdist

from raykiln.capture.matching import best_pairs, bridging_pairs, match, similarity

FEATURES = (np.random.default_rng(0).random((2000, 128)) ** 4 * 255).astype(np.uint8)


def test_matches_are_the_shared_features_less_the_ambiguous():
    first = FEATURES[:60]
    second = FEATURES[[*range(100, 39, -1), 45]]
    noisy = np.clip(first + np.random.default_rng(1).normal(0, 5, first.shape), 0, 255)
    expected = [[n, 100 - n] for n in range(40, 60) if n != 45]
    assert sorted(match(noisy, second).tolist()) == expected
    assert match(first, second[:0]).shape == (0, 2)


def test_matches_are_those_of_the_whole_table_of_distances():
    rng = np.random.default_rng(3)
    first = FEATURES[rng.integers(0, 900, 700)] + rng.normal(0, 25, (700, 128))
    second = FEATURES[300:1000] + rng.normal(0, 25, (700, 128))
    angles = np.arccos(1 - cdist(first, second, "cosine"))
    least, next_least = np.sort(angles, axis=1)[:, :2].T
    expected = [
        [a, b]
        for a, b in enumerate(angles.argmin(1).tolist())
        if angles[:, b].argmin() == a and least[a] < min(0.8 * next_least[a], 0.7)
    ]
    assert 100 < len(expected) < 500
    assert match(first, second).tolist() == expected


def test_overlapping_photos_are_paired_whatever_their_order():
    places = np.random.default_rng(2).permutation(30)
    alike = similarity([FEATURES[50 * place : 50 * place + 300] for place in places])
    pairs = best_pairs(alike, 4)
    order = np.argsort(places).tolist()
    assert all(tuple(sorted(order[n : n + 2])) in pairs for n in range(29))
    assert len(pairs) <= 4 * 30


def test_only_separate_groups_are_bridged():
    alike = np.ones((4, 4))
    assert bridging_pairs(alike, [(0, 1), (2, 3)], [(0, 2)]) == {(0, 3), (1, 2), (1, 3)}
    assert bridging_pairs(alike, [(0, 1), (2, 3), (1, 2)], []) == set()
