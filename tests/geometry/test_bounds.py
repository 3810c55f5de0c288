import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.geometry.bounds import SHELL, Bounds, contract, cross_box, expand

points = st.tuples(*[st.floats(-500, 500)] * 3).map(lambda p: torch.tensor(p, dtype=torch.float64))


@given(points)
def test_contraction_is_undone_by_expansion(local):
    unit = contract(local, SHELL)
    assert ((unit > 0) & (unit < 1)).all()
    torch.testing.assert_close(expand(unit, SHELL), local)


def test_the_box_is_mapped_linearly():
    local = torch.rand(20, 3) * 2 - 1
    torch.testing.assert_close(contract(local, 0), (local + 1) / 2)
    torch.testing.assert_close(contract(local, 0.5), (local + 1.5) / 3)


def test_local_space_fits_the_longest_side():
    bounds = Bounds((0, 0, 10), (8, 2, 14))
    assert bounds.to_local(torch.tensor([8.0, 2, 14])).tolist() == [1, 0.25, 0.5]
    assert Bounds.from_json(bounds.to_json()) == bounds


@given(st.integers(0, 1000))
def test_crossing_a_box_agrees_with_stepping_through_it(seed):
    torch.manual_seed(seed)
    origins, directions = torch.randn(2, 30, 3)
    directions[:10, 0] = 0
    low, high, t = -torch.rand(3), torch.rand(3), torch.linspace(0.01, 6, 200)
    along = origins[:, None] + directions[:, None] * t[:, None]
    enter, leave = cross_box(origins, directions, low, high)
    inside = ((along > low) & (along < high)).all(-1)
    assert torch.equal(inside, (t > enter[:, None]) & (t < leave[:, None]))
