import pytest
import torch

from raykiln.ops.mlp import mlp, weight_count


def gradients(widths, cotangent, device, backend):
    """Small whole numbers are exact in float16, so both back ends have the same ReLUs."""
    torch.manual_seed(0)
    shapes = (len(cotangent), widths[0]), (weight_count(widths),)
    given = [torch.randint(-1, 2, shape).float().to(device).requires_grad_() for shape in shapes]
    found = torch.autograd.grad(mlp(*given, widths, backend), given, cotangent.to(device))
    return [gradient.cpu().double() for gradient in found]


@pytest.mark.parametrize("size", [1e-16, 1, 1e12])
def test_gradients_far_outside_its_range_keep_their_digits(cuda, size):
    widths = 48, 64, 32, 16
    cotangent = torch.randn(70, 16) * size * torch.logspace(-10, 0, 70)[:, None]
    by_inputs, by_weights = gradients(widths, cotangent, cuda.device, "cuda")
    true_inputs, true_weights = gradients(widths, cotangent, "cpu", "reference")
    assert ((by_inputs - true_inputs).norm(dim=1) < 2e-3 * true_inputs.norm(dim=1)).all()
    assert (by_weights - true_weights).norm() < 2e-3 * true_weights.norm()
