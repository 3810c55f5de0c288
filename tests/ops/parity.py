"""Holds a back end's values and gradients to the reference's."""

import torch
from hypothesis import strategies as st

seeds = st.integers(0, 2**31)
HOSTILE = [float("nan"), float("inf"), -float("inf"), 1e30, -1e30, -1.0, 0.0, 1.0, 2.0]


def spoil(tensor):
    """Put NaN, infinities and other extremes in about a third of the places."""
    extremes = torch.tensor(HOSTILE)[torch.randint(len(HOSTILE), tensor.shape)]
    return torch.where(torch.rand(tensor.shape) < 0.3, extremes, tensor)


def assert_near(actual, expected, tolerance=1e-5):
    """To within a share of the largest expected value."""
    scale = float(expected.detach().abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=tolerance * scale + 1e-12)


def assert_near_in_half(actual, expected, tolerance):
    """By the norm, since rounding to float16 puts a few ReLUs on the other side of zero."""
    assert actual.shape == expected.shape
    assert (actual.cpu() - expected).norm() <= tolerance * expected.norm()


def assert_twins_agree(op, inputs, compute, tolerance=1e-5, assert_near=assert_near):
    """`op(*inputs, backend)`: its value, and its gradients under a random cotangent."""
    moved = [x.detach().to(compute.device).requires_grad_(x.requires_grad) for x in inputs]
    expected, actual = op(*inputs, "reference"), op(*moved, compute.backend)
    assert_near(actual, expected, tolerance)
    cotangent = torch.randn_like(expected)
    expected.backward(cotangent)
    actual.backward(cotangent.to(compute.device))
    for given, twin in zip(inputs, moved, strict=True):
        if given.requires_grad:
            assert_near(twin.grad, given.grad, tolerance)
