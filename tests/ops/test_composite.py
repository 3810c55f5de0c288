import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.ops.composite import composite
from tests.ops.parity import assert_twins_agree, seeds, spoil

all_counts = st.lists(st.integers(0, 40), max_size=20)


def offsets_of(counts):
    return torch.tensor([0, *counts]).cumsum(0)


@given(all_counts, st.sampled_from([1e-4, 0.01, 0.3]), seeds)
def test_twins_agree(compute, counts, stop, seed):
    torch.manual_seed(seed)
    alphas = (torch.rand(sum(counts)) ** 4 * 1.05).clamp_max(1).requires_grad_()

    def weigh(alphas, offsets, backend):
        return composite(alphas, offsets, stop, backend)

    assert_twins_agree(weigh, [alphas, offsets_of(counts)], compute)


def test_the_sample_that_crosses_the_stop_takes_all_that_is_left():
    alphas = torch.tensor([0.5, 0.5, 0.7, 0.9, 0.25])
    weights = composite(alphas, torch.tensor([0, 4, 4, 5]), 0.1, "reference")
    assert weights.tolist() == [0.5, 0.25, 0.25, 0, 0.25]


@given(all_counts, seeds)
def test_any_alphas_are_safe(compute, counts, seed):
    torch.manual_seed(seed)
    alphas = spoil(torch.rand(sum(counts))).to(compute.device).requires_grad_()
    weights = composite(alphas, offsets_of(counts).to(compute.device), 0.01, compute.backend)
    weights.sum().backward()
    assert weights.shape == alphas.grad.shape == alphas.shape


@pytest.mark.parametrize("offsets", [[], [1, 3], [0, 4], [0, 9, 3], [0, -1, 3]])
def test_offsets_are_checked(compute, offsets):
    with pytest.raises(ValueError, match="offsets must rise"):
        composite(torch.rand(3), torch.tensor(offsets, dtype=torch.int64), 0.01, compute.backend)
