import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.octree.compress import compress_tree, leaf_importance
from raykiln.octree.npz import read_octree
from raykiln.octree.quantise import quantise_term
from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.size_limit import compress_to_fit
from raykiln.runtime.devices import choose_compute
from tests.octree.analytic import cameras_round
from tests.trees import ball_tree, make_tree, tree_camera

CPU = choose_compute("cpu")


def picture(tree):
    return OctreeRenderer(tree, CPU).render(tree_camera()).to_uint8()


def importance_of(tree, cameras=None):
    cameras = cameras_round() if cameras is None else cameras
    return leaf_importance(tree, OctreeRenderer(tree, CPU), cameras)


@given(st.integers(0, 1000), st.integers(1, 300), st.floats(0.05, 2))
def test_a_colour_stays_within_its_step(seed, count, step):
    random = torch.Generator().manual_seed(seed)
    colours = torch.randn(count, 3, generator=random)
    codebook, rows = quantise_term(colours, step, torch.ones(count))
    assert (codebook[rows.int()] - colours).norm(dim=1).max() < 2.3 * step + 0.01


def test_more_colours_than_rows_are_rounded_more_coarsely():
    colours = torch.rand(300_000, 3, generator=torch.Generator().manual_seed(0))
    codebook, rows = quantise_term(colours, 1e-3, torch.ones(len(colours)))
    # The spacing doubles until the unit cube has at most 65,536 cells: 0.016 gives 244,000.
    spacing = 0.032
    assert 1 < len(rows.int().unique()) * spacing**3 < 1.2
    # The cells round zero are the widest, at 1.2 spacings, and a row lies within its cell.
    assert (codebook[rows.int()] - colours).norm(dim=1).max() < 1.2 * 3**0.5 * spacing


@pytest.mark.parametrize("kind", ["SH9", "RGBA", "SG7", "uneven", "retained", "panorama"])
@pytest.mark.parametrize("cameras", [None, ()], ids=["seen", "no cameras"])
def test_the_default_is_hard_to_see(kind, cameras, tmp_path):
    tree = make_tree(kind)
    (tmp_path / "small.npz").write_bytes(compress_tree(tree, importance_of(tree, cameras), 1).file)
    small = read_octree(tmp_path / "small.npz")
    assert small.codebook is not None
    assert psnr(picture(small), picture(tree)) > 42


def test_a_size_is_met_and_nearly_used():
    tree = ball_tree(levels=5)
    importance = importance_of(tree)
    usual = len(compress_tree(tree, importance, 1).file)
    results = [compress_to_fit(tree, importance, int(usual * share)) for share in (0.7, 0.3)]
    sizes = np.array([len(result.file) for result in results]) / usual / (0.7, 0.3)
    assert (sizes <= 1).all() and (sizes > 0.8).all()
    assert psnr(picture(results[0].tree), picture(tree)) > psnr(
        picture(results[1].tree), picture(tree)
    )


def test_a_size_that_cannot_be_met_is_explained():
    tree = ball_tree()
    with pytest.raises(RaykilnError, match=r"cannot fit --max-size 0.001MB.*--resolution"):
        compress_to_fit(tree, importance_of(tree), 1000)
