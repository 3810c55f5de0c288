import pytest
import torch

from raykiln.ops.adam import AdamStep
from raykiln.optim.groups import ParameterGroup
from raykiln.optim.optimiser import Optimiser
from raykiln.runtime.devices import choose_compute

TARGETS = torch.linspace(-1, 2, 12).view(6, 2)


def descend(group, targets, steps):
    optimiser = Optimiser(group, {}, choose_compute("cpu", "reference"))
    for step in steps:
        optimiser.step("x", group.values["x"] - targets, AdamStep.at(step, 0.1, (0.9, 0.99)))


def started():
    group = ParameterGroup({"x": torch.zeros(6, 2)}, extras={"name": torch.arange(6)})
    descend(group, TARGETS, range(1, 4))
    return group


@pytest.mark.parametrize("rows", [[5, 0, 0, 3], [True, False, True, True, False, False]])
def test_rows_that_are_dropped_or_reordered_learn_on_as_they_would_have(rows):
    rows = torch.tensor(rows)
    whole = started()
    part = ParameterGroup.from_tensors(whole.to_tensors(), torch.device("cpu"))
    part.select(rows)
    descend(whole, TARGETS, range(4, 8))
    descend(part, TARGETS[rows], range(4, 8))
    torch.testing.assert_close(part.values["x"], whole.values["x"][rows])
    assert torch.equal(part.extras["name"], torch.arange(6)[rows])


def test_added_rows_start_afresh_and_leave_the_rest_alone():
    group = started()
    moments = group.moments["x"].clone()
    group.append({"x": torch.ones(2, 2)})
    assert torch.equal(group.moments["x"], torch.cat([moments, torch.zeros(2, 2, 2)], dim=1))
    assert group.values["x"][6:].eq(1).all()
    assert group.extras["name"].tolist() == [0, 1, 2, 3, 4, 5, 0, 0]
    with pytest.raises(ValueError, match="same number of new rows"):
        group.append({"y": torch.ones(2, 2)})
