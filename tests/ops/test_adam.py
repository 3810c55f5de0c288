import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.ops.adam import AdamStep, SampleGradients, scatter_adam, sparse_adam
from raykiln.ops.hashgrid import GridLayout
from tests.ops.parity import assert_near, seeds, spoil


def step(number, momentum=0.9):
    return AdamStep.at(number, 0.01, (momentum, 0.99))


def test_the_reference_is_pytorchs_sparse_adam():
    values, moments = torch.randn(100), torch.zeros(2, 100)
    theirs = values.clone().requires_grad_()
    optimiser = torch.optim.SparseAdam([theirs], 0.01, (0.9, 0.99), 1e-15)
    for number in range(1, 8):
        gradient = torch.randn(100) * (torch.rand(100) < 0.3)
        theirs.grad = gradient.to_sparse()
        optimiser.step()
        sparse_adam(values, gradient, moments, step(number), "reference")
    torch.testing.assert_close(values, theirs.detach())


def test_with_no_momentum_the_reference_is_pytorchs_adam():
    values, moments = torch.randn(100), torch.zeros(1, 100)
    theirs = values.clone().requires_grad_()
    optimiser = torch.optim.Adam([theirs], 0.01, (0.0, 0.99), 1e-15)
    for number in range(1, 8):
        theirs.grad = torch.randn(100)
        optimiser.step()
        sparse_adam(values, theirs.grad, moments, step(number, 0), "reference")
    torch.testing.assert_close(values, theirs.detach())


@pytest.mark.parametrize("momentum", [0.9, 0])
@given(shape=st.lists(st.integers(0, 40), max_size=2), seed=seeds)
def test_twins_agree(compute, momentum, shape, seed):
    torch.manual_seed(seed)
    expected = torch.randn(shape), torch.zeros(step(1, momentum).moment_count, *shape)
    values, moments = (part.clone().to(compute.device) for part in expected)
    for number in range(1, 4):
        gradient = torch.randn(shape) * (torch.rand(shape) < 0.3)
        adam = step(number, momentum)
        sparse_adam(expected[0], gradient, expected[1], adam, "reference")
        sparse_adam(values, gradient.to(compute.device), moments, adam, compute.backend)
    assert_near(values, expected[0])
    assert_near(moments, expected[1])


def test_a_nan_gradient_shows_in_the_table_and_does_not_linger(compute):
    layout, on = GridLayout(4, 9, 4, 32), {"device": compute.device}
    points, counts = torch.rand(1, 3, 16, **on), torch.tensor([1], dtype=torch.int32, **on)
    tables = torch.zeros(2, layout.entries, 4, **on)
    for table, value in zip(tables, (torch.nan, 1.0), strict=True):
        samples = SampleGradients(points, torch.full((1, 4, 16, 4), value, **on), counts)
        moments = torch.zeros(2, layout.entries, 4, **on)
        scatter_adam(table, layout, samples, moments, step(1), compute.backend)
    assert tables[0].isnan().any()
    assert torch.equal(tables[0].isnan(), tables[1] < 0)


@pytest.mark.parametrize("threads", [1, 13])
@given(counts=st.lists(st.integers(-5, 200), min_size=1, max_size=3), seed=seeds)
def test_scattering_twins_agree(compute, threads, counts, seed):
    torch.manual_seed(seed)
    layout = GridLayout(4, 9, 4, 32)
    expected = torch.randn(layout.entries, 4), torch.zeros(2, layout.entries, 4)
    table, moments = (part.clone().to(compute.device) for part in expected)
    for number in range(1, 3):
        samples = SampleGradients(
            spoil(torch.rand(len(counts), 3, 160)),
            torch.rand(len(counts), 4, 160, 4),
            torch.tensor(counts, dtype=torch.int32),
        )
        scatter_adam(expected[0], layout, samples, expected[1], step(number), "reference")
        moved = SampleGradients(*(part.to(compute.device) for part in samples))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch, "get_num_threads", lambda: threads)
            scatter_adam(table, layout, moved, moments, step(number), compute.backend)
    assert_near(table, expected[0], 1e-4)
    assert_near(moments, expected[1], 1e-4)
