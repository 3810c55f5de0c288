import dataclasses
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.geometry.camera import Camera
from raykiln.geometry.harmonics import sh_basis
from raykiln.octree.compress import compress_tree
from raykiln.octree.deflate import depth_first, save_deflated
from raykiln.octree.leaves import leaf_centres
from raykiln.octree.npz import read_octree
from raykiln.octree.palette import Palette
from raykiln.octree.quantise import quantise_colours
from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.sight import Sight, find_sight
from raykiln.octree.size_limit import compress_to_fit
from raykiln.runtime.devices import choose_compute
from tests.octree.analytic import cameras_round
from tests.trees import ball_tree, make_tree, tree_camera, uneven

CPU = choose_compute("cpu")
KINDS = "SH9", "SH25", "RGBA", "SG7", "ASG3", "uneven", "retained", "panorama"


def picture(tree):
    return OctreeRenderer(tree, CPU).render(tree_camera()).to_uint8()


def sight_of(tree, cameras=None):
    cameras = cameras_round() if cameras is None else cameras
    return find_sight(tree, OctreeRenderer(tree, CPU), cameras)


def seen_from(positions, peaks, terms):
    """Leaves at the origin, and the basis (G, terms) along the view from each position."""
    sight = Sight(
        peaks.half(),
        positions[:, None].unbind(),
        torch.zeros(peaks.shape[1], 3),
        torch.zeros(terms, 0),
    )
    return sight, sh_basis(-torch.nn.functional.normalize(positions), terms)


@given(st.integers(0, 1000), st.integers(1, 50), st.integers(1, 20))
def test_a_colour_gets_its_cheapest_row(seed, count, size):
    random = torch.Generator().manual_seed(seed)
    colours, values = (torch.randn(3, n, generator=random) for n in (size, count))
    gains = 10 * torch.rand(3, count, generator=random)
    bits = 3 + 5 * torch.rand(size, generator=random)
    colours[:, 0] = bits[0] = 0
    costs = (gains[..., None] * (values[..., None] - colours[:, None]) ** 2).sum(0) + bits
    rows = Palette(colours, bits).choose(values, gains)
    torch.testing.assert_close(costs[range(count), rows], costs.amin(1), atol=1e-3, rtol=0)


def test_terms_that_cancel_wherever_a_leaf_is_seen_from_cost_nothing():
    random = torch.Generator().manual_seed(0)
    positions = torch.tensor([[1.0, 0, 1], [0, 1, 1], [-1, 0, 1], [0, -1, 1]])
    sight, basis = seen_from(positions, torch.ones(4, 2000), 4)
    logits = torch.randn(2000, 3, generator=random)
    coefficients = torch.zeros(2000, 3, 4)
    coefficients[..., 2] = torch.randn(2000, 3, generator=random)  # the term in z
    coefficients[..., 0] = (logits - coefficients[..., 2] * basis[0, 2]) / basis[0, 0]
    codebook = quantise_colours(coefficients.half(), sight, 3e-3)
    assert codebook.rows[1:].int().count_nonzero() < 20
    found = codebook.decode().float() @ basis.T
    assert (found.sigmoid() - logits[..., None].sigmoid()).square().mean().sqrt() < 0.03


def test_dark_leaves_that_are_hardly_seen_do_not_become_light_specks():
    random = torch.Generator().manual_seed(0)
    is_dark = torch.arange(4000) % 20 == 0
    sight, basis = seen_from(torch.eye(3), torch.where(is_dark, 0.01, 0.5).expand(3, -1), 1)
    logits = torch.where(is_dark, -3, 1)[:, None] + 0.3 * torch.randn(4000, 3, generator=random)
    codebook = quantise_colours((logits / basis[0])[..., None].half(), sight, 1e-3)
    found = (codebook.decode()[..., 0] * basis[0]).sigmoid()
    assert (found - logits.sigmoid())[is_dark].abs().max() < 0.1


def test_a_colour_that_the_sample_misses_is_kept():
    sight, basis = seen_from(torch.eye(3), torch.ones(3, 40_000), 1)
    logits = torch.tensor([2.0, 1, -2]).repeat(40_000, 1)
    logits[1] = -logits[1]
    codebook = quantise_colours((logits / basis[0])[..., None].half(), sight, 1e-3)
    torch.testing.assert_close(codebook.decode()[..., 0] * basis[0], logits, atol=0.01, rtol=0)


def test_leaves_that_one_side_alone_sees_leave_no_holes():
    tree = ball_tree()
    peaks = torch.zeros(24, tree.leaf_count, dtype=torch.float16)
    peaks[0] = 0.03
    sight = dataclasses.replace(sight_of(tree), peaks=peaks)
    assert compress_tree(tree, sight, 12).tree.leaf_count == tree.leaf_count


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 4), st.floats(0.05, 1))
def test_depth_first_moves_no_leaf(seed, levels, share):
    random = torch.Generator().manual_seed(seed)
    tree = uneven(ball_tree("SH1", levels + 1))
    tree = tree.pruned(torch.rand(tree.leaf_count, generator=random) < share)
    found = depth_first(tree)

    def leaves(tree):
        centres = leaf_centres(tree.cells, tree.leaf_count)
        return sorted(
            torch.column_stack([centres, tree.density, tree.coefficients[..., 0]]).tolist()
        )

    def visit(node):
        return [node, *(n for cell in found.cells[node].tolist() if cell > 0 for n in visit(cell))]

    assert leaves(found) == leaves(tree)
    assert visit(0) == list(range(len(tree.cells)))


def test_numpy_reads_the_rows_from_fewer_bytes_than_it_writes():
    random = np.random.default_rng(0)
    rows = (random.integers(1, 256, 200_000) * (random.random(200_000) < 0.1)).astype(np.uint16)
    ours, theirs = io.BytesIO(), io.BytesIO()
    save_deflated(ours, quant_map=rows, data_format="SH9")
    np.savez_compressed(theirs, quant_map=rows, data_format="SH9")
    found = np.load(io.BytesIO(ours.getvalue()))
    assert np.array_equal(found["quant_map"], rows) and found["data_format"] == "SH9"
    assert len(ours.getvalue()) < 0.95 * len(theirs.getvalue())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cameras", [None, ()], ids=["seen", "no cameras"])
def test_the_default_is_hard_to_see(kind, cameras, tmp_path):
    tree = make_tree(kind)
    (tmp_path / "small.npz").write_bytes(compress_tree(tree, sight_of(tree, cameras), 1).file)
    small = read_octree(tmp_path / "small.npz")
    assert small.codebook is not None
    assert psnr(picture(small), picture(tree)) > 42


def test_views_of_a_tree_in_ndc_are_taken_in_its_own_space():
    tree = make_tree("ndc")
    places = tree_camera().position + 0.3 * np.vstack([np.eye(3), -np.eye(3)])
    cameras = [Camera.looking_at(place, (0, 0, 0), size=(64, 64)) for place in places]
    small = compress_tree(tree, sight_of(tree, cameras), 1).tree
    assert psnr(picture(small), picture(tree)) > 42


def test_a_size_is_met_and_nearly_used():
    tree = ball_tree(levels=5)
    sight = sight_of(tree)
    usual = len(compress_tree(tree, sight, 1).file)
    results = [compress_to_fit(tree, sight, int(usual * share)) for share in (0.7, 0.3)]
    sizes = np.array([len(result.file) for result in results]) / usual / (0.7, 0.3)
    assert (sizes <= 1).all() and (sizes > 0.8).all()
    assert psnr(picture(results[0].tree), picture(tree)) > psnr(
        picture(results[1].tree), picture(tree)
    )


def test_a_size_that_cannot_be_met_is_explained():
    tree = ball_tree()
    with pytest.raises(RaykilnError, match=r"cannot fit --max-size 0.001MB.*--resolution"):
        compress_to_fit(tree, sight_of(tree), 1000)
