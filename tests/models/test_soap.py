import pytest
import torch

from raykiln.models.soap import Soap
from raykiln.ops.adam import AdamStep, sparse_adam
from raykiln.ops.mlp import weight_count

CPU = torch.device("cpu")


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
def test_it_fits_correlated_inputs_sooner_than_adam(widths):
    torch.manual_seed(0)
    mixing = torch.logspace(0, -2, widths[0])[:, None] * torch.randn(widths[0], widths[0])
    inputs, truth = torch.randn(500, widths[0]) @ mixing, torch.randn(widths)

    def error_left(turning):
        soap, weights = Soap(widths, CPU), torch.zeros(widths)
        state, moments = soap.new_state(), torch.zeros(2, *widths)
        for step in range(1, 200):
            errors = inputs @ (weights - truth)
            adam = AdamStep.at(step, 0.1 * (1 - step / 200), (0.9, 0.99))
            if not turning:
                sparse_adam(weights, inputs.T @ errors, moments, adam, "reference")
                continue
            soap.step(weights.view(-1), (inputs.T @ errors).flatten(), state, adam)
            if step % 16 == 1:
                soap.turn(state)
        return errors.square().mean()

    assert error_left(True) < error_left(False) / 3
