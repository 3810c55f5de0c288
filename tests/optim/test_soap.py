import pytest
import torch

from raykiln.ops.adam import AdamStep
from raykiln.ops.mlp import weight_count
from raykiln.optim.soap import Soap
from raykiln.runtime.devices import Compute

CPU = Compute(torch.device("cpu"), "cpu")


def test_in_the_standard_basis_it_is_pytorchs_adam():
    widths = 32, 64, 16
    soap, ours = Soap(widths, CPU), torch.randn(weight_count(widths))
    theirs, state = ours.clone().requires_grad_(), soap.new_state()
    for basis in soap._parts(state)[-2:]:
        basis.copy_(torch.eye(basis.shape[1]))
    adam = torch.optim.Adam([theirs], 0.01, (0.9, 0.99), 1e-12)
    for step in range(1, 6):
        theirs.grad = torch.randn_like(ours)
        adam.step()
        soap.step(ours, theirs.grad, state, AdamStep.at(step, 0.01, (0.9, 0.99)))
    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.parametrize("widths", [(32, 16), (16, 32)])
def test_unlike_adam_it_does_not_care_how_a_layers_axes_are_turned(widths):
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(side, side))[0] for side in widths)
    rows, columns = (torch.logspace(0, -1, side) for side in widths)
    gradients = rows[:, None] * torch.randn(40, *widths) * columns

    def moved_by(gradients):
        soap, weights = Soap(widths, CPU), torch.zeros(widths)
        state = soap.new_state()
        for step, gradient in enumerate(gradients, 1):
            soap.step(
                weights.view(-1), gradient.flatten(), state, AdamStep.at(step, 1, (0.9, 0.99))
            )
            if step % 16 == 0:
                soap.update_bases(state)
        return weights

    plain, turned = moved_by(gradients), moved_by(left @ gradients @ right)
    assert plain.std() > 1
    assert (turned - left @ plain @ right).norm() < 0.01 * plain.norm()
