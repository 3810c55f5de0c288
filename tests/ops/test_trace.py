import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.geometry.bounds import cross_box
from raykiln.geometry.camera import Rays
from raykiln.octree.npz import read_octree
from raykiln.octree.renderer import traceable, view_of
from raykiln.ops.trace import pack_colour, prepare, trace, trace_view, unpack_colour, weigh
from raykiln.runtime.devices import Compute
from tests.trees import FORMATS, OBLONG, ball_tree, make_tree, rays_at, tree_camera

TUNED = ["cpu"]
BACKENDS = ["reference", *TUNED]
SHAPES = [*FORMATS, "oblong", "uneven", "empty", "ndc"]


def on(backend, tree, **options):
    return traceable(tree, Compute(torch.device("cpu"), backend), **options)


def assert_mostly_close(found, expected, tolerance):
    """A ray within a step of an edge, or of stopping, may fall on the other side of it."""
    error = (found - expected).abs().reshape(len(found), -1).amax(1)
    assert (error > tolerance).float().mean() < 0.03
    assert error.max() < 300 * tolerance


def gradients(backend, tree, rays, cotangent, **options):
    tensors = on(backend, tree, **options)
    density, colour = tensors.density.clone(), tensors.colour.float()
    tensors = tensors._replace(density=density.requires_grad_(), colour=colour.requires_grad_())
    sums = trace(tensors, rays, backend)
    return sums.detach(), *torch.autograd.grad(sums, [density, colour], cotangent)


@pytest.mark.parametrize("backend", BACKENDS)
def test_matches_the_colours_that_svox_rendered(backend, real_data):
    folder = real_data("svox")
    saved = np.load(folder / "svox_sh9_rays.npz")
    tree = on(backend, read_octree(folder / "svox_sh9.npz"), step=float(saved["step_size"]), stop=0)
    sums = trace(tree, Rays(torch.tensor(saved["origins"]), torch.tensor(saved["dirs"])), backend)
    np.testing.assert_allclose(sums[:, :3] + 1 - sums[:, 3:4], saved["rgb"], atol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
@given(seed=st.integers(0, 1000), density=st.floats(0.1, 3))
def test_a_box_of_fog_follows_beers_law(backend, seed, density):
    cells = ~torch.arange(8, dtype=torch.int32)[None]
    colour, cube_transform = torch.zeros(8, 1, 16), ball_tree("SH1", 1, OBLONG).cube_transform
    fog = prepare(
        cells,
        torch.full((8,), density),
        colour,
        cube_transform,
        torch.zeros(1, 0),
        backend,
        1e-5,
        0,
    )
    rays = rays_at(OBLONG, 50, seed)
    enter, leave = cross_box(*rays, torch.tensor(OBLONG.low), torch.tensor(OBLONG.high))
    opacity = 1 - torch.exp(-density * (leave - enter).clamp_min(0))
    expected = opacity[:, None] * torch.tensor([0.5, 0.5, 0.5, 1])
    torch.testing.assert_close(trace(fog, rays, backend)[:, :4], expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("backend", TUNED)
@pytest.mark.parametrize("kind", SHAPES)
def test_values_and_gradients_match_the_reference(backend, kind):
    tree = make_tree(kind)
    rays = rays_at(tree.box, 301)
    cotangent = torch.randn(301, 5, generator=torch.Generator().manual_seed(1))
    found, expected = (gradients(name, tree, rays, cotangent) for name in (backend, "reference"))
    for ours, theirs in zip(found, expected, strict=True):
        if len(theirs):
            assert_mostly_close(ours, theirs, 1e-4)
    assert (expected[0][:, 3] == 1).any() == (kind != "empty")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("stop", [0, 0.3])
def test_gradients_match_finite_differences(backend, stop):
    tree = ball_tree("SH4", levels=2)
    rays, cotangent = rays_at(tree.box, 12), torch.linspace(-1, 1, 60).view(12, 5)
    _, by_density, by_colour = gradients(backend, tree, rays, cotangent, stop=stop)
    tensors = on(backend, tree, stop=stop)
    for name, gradient in ("density", by_density), ("colour", by_colour):
        nudge = 0.01 * gradient.sign()
        above, below = (
            trace(tensors._replace(**{name: getattr(tensors, name) + change}), rays, backend)
            for change in (nudge, -nudge)
        )
        change = float(((above - below) * cotangent).sum() / 2)
        assert change > 1e-4
        assert change == pytest.approx(float((gradient * nudge).sum()), rel=0.01)


@pytest.mark.parametrize("backend", TUNED)
@pytest.mark.parametrize("size", [(64, 48), (37, 35), (3, 2)])
def test_a_view_matches_the_reference(backend, size):
    tree, view = ball_tree(levels=5), view_of(tree_camera(size), torch.device("cpu"))
    found, expected = (trace_view(on(name, tree), *view, name) for name in (backend, "reference"))
    assert_mostly_close(found.flatten(1).T, expected.flatten(1).T, 1e-3)


@pytest.mark.parametrize("backend", TUNED)
def test_peak_weights_match_the_reference(backend):
    tree = ball_tree()
    found, expected = torch.zeros(2, tree.leaf_count)
    for name, peaks in (backend, found), ("reference", expected):
        weigh(on(name, tree), rays_at(tree.box, 500), peaks, name)
    assert expected.max() > 0.5
    assert_mostly_close(found, expected, 1e-4)


@pytest.mark.parametrize("backend", TUNED)
def test_rays_along_the_axes_and_between_cells_match_the_reference(backend):
    directions = torch.cat([torch.eye(3), -torch.eye(3)])
    rays, tree = Rays(-3 * directions, directions), ball_tree()
    found, expected = (trace(on(name, tree), rays, name) for name in (backend, "reference"))
    assert (expected[:, 3] > 0.5).all()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("bad", [float("nan"), float("inf"), 0.0])
def test_a_ray_with_no_direction_hits_nothing(backend, bad):
    rays = Rays(torch.zeros(1, 3), torch.full((1, 3), bad))
    assert not trace(on(backend, ball_tree()), rays, backend).any()


def test_packing_is_undone():
    coefficients = ball_tree("SH16").coefficients
    assert torch.equal(unpack_colour(pack_colour(coefficients), 16), coefficients)


@pytest.mark.parametrize("links", [[[5]], [[-9]], [[1], [1]], [[1, 1], [2, 2], [0, 0]]])
def test_links_that_a_kernel_could_not_follow_are_refused(links):
    cells = torch.nn.functional.pad(torch.tensor(links).int(), (0, 8 - len(links[0])))
    with pytest.raises(ValueError, match="cells"):
        prepare(
            cells, torch.ones(8), torch.ones(8, 1, 16), torch.ones(2, 3), torch.ones(1, 0), "cpu"
        )
