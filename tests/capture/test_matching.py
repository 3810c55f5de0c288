import numpy as np

from raykiln.capture.matching import bridging_pairs, likely_pairs, likeness, match

FEATURES = (np.random.default_rng(0).random((2000, 128)) ** 4 * 255).astype(np.uint8)


def test_matches_are_the_shared_features_less_the_ambiguous():
    first, second = FEATURES[:60], FEATURES[[*range(100, 39, -1), 45]]
    noisy = np.clip(first + np.random.default_rng(1).normal(0, 5, first.shape), 0, 255)
    expected = [[n, 100 - n] for n in range(40, 60) if n != 45]
    assert sorted(match(noisy, second).tolist()) == expected
    assert match(first, second[:0]).shape == (0, 2)


def test_overlapping_photos_are_paired_whatever_their_order():
    places = np.random.default_rng(2).permutation(30)
    alike = likeness([FEATURES[50 * place : 50 * place + 300] for place in places])
    pairs = likely_pairs(alike, neighbours=4)
    order = np.argsort(places).tolist()
    assert all(tuple(sorted(order[n : n + 2])) in pairs for n in range(29))
    assert len(pairs) <= 5 * 30


def test_only_separate_groups_are_bridged():
    alike = np.ones((4, 4))
    assert bridging_pairs(alike, [(0, 1), (2, 3)], [(0, 2)]) == {(0, 3), (1, 2), (1, 3)}
    assert bridging_pairs(alike, [(0, 1), (2, 3), (1, 2)], []) == set()
