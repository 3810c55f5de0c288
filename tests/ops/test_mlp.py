import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from raykiln.ops.mlp import mlp, weight_count
from tests.ops.parity import assert_near_in_half, assert_twins_agree, seeds

all_widths = st.lists(st.sampled_from([16, 32, 48, 64, 80, 128]), min_size=2, max_size=4).map(tuple)


@given(all_widths, st.integers(0, 300), seeds)
@example((32, 64, 16), 4500, 0)
def test_twins_agree(compute, widths, count, seed):
    torch.manual_seed(seed)
    inputs = torch.randn(count, widths[0], requires_grad=True)
    weights = (torch.randn(weight_count(widths)) / 6).requires_grad_()
    measure = (0.08, assert_near_in_half) if compute.backend == "cuda" else ()

    def network(inputs, weights, backend):
        return mlp(inputs, weights, widths, backend)

    assert_twins_agree(network, [inputs, weights], compute, *measure)


def test_widths_are_checked(compute):
    with pytest.raises(ValueError, match="multiples of 16"):
        mlp(torch.zeros(1, 16), torch.zeros(48), (16, 3), compute.backend)
    with pytest.raises(ValueError, match="weights must have shape"):
        mlp(torch.zeros(1, 16), torch.zeros(255), (16, 16), compute.backend)
