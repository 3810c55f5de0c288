import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.ops.pixels import pick_pixels
from tests.ops.parity import seeds


def words_of(rgba):
    return rgba.to(torch.uint8).view(torch.int32).view(-1, 64)


@given(st.integers(0, 50), st.integers(1, 256), seeds)
def test_the_cpu_twin_agrees(count, levels, seed):
    torch.manual_seed(seed)
    tiles = words_of(255 - torch.randint(levels, (5, 64, 4)))
    places, chances = torch.randint(-2, 7, (count,)), torch.rand(count)
    chances[:3] = torch.tensor([0, 1, -1])[:count]
    ours, theirs = (pick_pixels(tiles, places, chances, on) for on in ("cpu", "reference"))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("right", [(255, 255, 255, 255), (0, 0, 0, 0)], ids=["white", "clear"])
def test_an_edge_is_picked_most_and_rarity_undoes_that(right):
    rgba = torch.tensor([(0, 0, 0, 255)] * 3 + [right] * 5).repeat(8, 1)
    chances = (torch.arange(50_000) + 0.5) / 50_000
    picks = pick_pixels(words_of(rgba), torch.zeros(50_000, dtype=torch.int64), chances, "cpu")
    assert torch.equal(picks.words, words_of(rgba)[0, picks.numbers])
    assert (picks.numbers % 8).bincount()[2:4].sum() > 0.7 * len(chances)
    weighted = picks.numbers.bincount(picks.rarity) / len(chances)
    torch.testing.assert_close(weighted, torch.full((64,), 1 / 64), rtol=0.01, atol=0)
