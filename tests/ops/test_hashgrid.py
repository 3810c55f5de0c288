import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from raykiln.ops.hashgrid import GridLayout, hash_encode
from tests.ops.parity import assert_twins_agree, seeds, spoil

layouts = st.builds(
    GridLayout, st.sampled_from([4, 8]), st.integers(6, 12), st.integers(2, 8), st.integers(8, 200)
)


@given(layouts, st.integers(0, 300), st.booleans(), seeds)
@example(GridLayout(4, 10, 4, 64), 4500, False, 0)
def test_twins_agree(compute, layout, count, hostile, seed):
    torch.manual_seed(seed)
    points = spoil(torch.rand(count, 3)) if hostile else torch.rand(count, 3)
    table = torch.randn(layout.entries, 4, requires_grad=True)

    def encode(points, table, backend):
        return hash_encode(points, table, layout, backend)

    assert_twins_agree(encode, [points, table], compute, 1e-4)


def test_a_dense_level_is_trilinear_interpolation():
    layout, points = GridLayout(4, 12, 6, 6), torch.rand(50, 3)
    table = torch.randn(layout.entries, 4)
    volume = table[: 7**3].T.reshape(1, 4, 7, 7, 7)
    grid = (points * 5 + 0.5) / 3 - 1
    expected = torch.nn.functional.grid_sample(volume, grid[None, None, None], align_corners=True)
    features = hash_encode(points, table, layout, "reference")
    torch.testing.assert_close(features[:, :4], expected.view(4, -1).T, atol=1e-5, rtol=0)


def test_the_gradient_is_the_transpose_of_the_lookup():
    layout, points = GridLayout(4, 8, 4, 40), torch.rand(200, 3)
    table, other = torch.randn(2, layout.entries, 4)
    cotangent = torch.randn(200, layout.width)
    hash_encode(points, table.requires_grad_(), layout, "reference").backward(cotangent)
    forward = (hash_encode(points, other, layout, "reference") * cotangent).sum()
    assert float((table.grad * other).sum()) == pytest.approx(float(forward), abs=1e-3)


@pytest.mark.parametrize("log2_entries", range(14, 23))
def test_vertices_that_share_an_entry_lie_far_apart(log2_entries):
    _, a, b, mask, *_ = GridLayout(4, log2_entries, 16, 4096).rows[-1].tolist()
    y, z = torch.cartesian_prod(torch.arange(-200, 200), torch.arange(200)).T
    x = (y * a + z * b + mask // 2 & mask) - mask // 2
    distances = (x * x + y * y + z * z).sqrt()
    assert distances[distances > 0].min() > 0.4 * 2 ** (log2_entries / 3)


@pytest.mark.parametrize(
    ("points", "complaint"),
    [
        (torch.rand(5, 2), "shape"),
        (torch.rand(5, 3).double(), "float32"),
        (torch.rand(3, 5).T, "contiguous"),
    ],
)
def test_bad_arguments_never_reach_a_kernel(compute, points, complaint):
    layout = GridLayout(4, 8, 4, 16)
    with pytest.raises(ValueError, match=complaint):
        hash_encode(points, torch.zeros(layout.entries, 4), layout, compute.backend)
    with pytest.raises(ValueError, match="table"):
        hash_encode(torch.rand(5, 3), torch.zeros(layout.entries - 1, 4), layout, compute.backend)
