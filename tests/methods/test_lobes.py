"""Spherical Gaussians, from training to an octree."""

import dataclasses
from pathlib import Path

import pytest
import torch

import raykiln
from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.geometry.sphere import sphere_directions
from raykiln.methods.options import plan_training
from raykiln.octree.leaves import leaf_centres
from raykiln.octree.npz import read_octree, write_octree
from raykiln.ops.reference.trace import basis
from raykiln.volume.lobes import Lobes
from tests.octree.analytic import Egg
from tests.octree.test_ndc import NEW_VIEW, forward_facing

STORED = Path(__file__).parents[1] / "stored" / "format-2"
AT_CENTRES = {"resolution": 16, "samples": 1, "keep": "density"}


@torch.no_grad()
def colour_errors(tree, field, directions):
    """(L, 3): of each leaf by svox's rule, against the field at its centre."""
    scale, offset = tree.cube_transform
    _, features = field.density((leaf_centres(tree.cells, tree.leaf_count) - offset) / scale)
    functions = basis(torch.zeros(tree.terms, 0) if tree.lobes is None else tree.lobes, directions)
    found = (tree.coefficients * functions[:, None]).sum(-1).sigmoid()
    return (found - field.colour(features, directions, None)).abs()


@pytest.mark.parametrize("count", [1, 4, 9, 25])
def test_the_first_lobes_can_show_a_plain_colour(count):
    logits = Lobes(count, learnt=False).colour(torch.ones(200, 3, count), sphere_directions(200))
    assert logits.logit().std() < 0.1 * logits.logit().mean()


@pytest.mark.parametrize(("name", "is_learnt"), [("ngp-sg", False), ("nerf-sg", True)])
def test_a_tree_keeps_the_lobes_of_its_run(name, is_learnt, tmp_path):
    model = raykiln.load(STORED / name)
    tree = read_octree(raykiln.bake(model, tmp_path / "t.npz", **AT_CENTRES).out)
    assert tree.basis == "SG" and torch.equal(tree.lobes, model.field.lobes.rows())
    assert torch.allclose(tree.lobes, Lobes(4, learnt=False).rows(), atol=0.01) != is_learnt
    assert colour_errors(tree, model.field, sphere_directions(tree.leaf_count)).max() < 0.003


def test_harmonics_are_fitted_if_they_are_asked_for(tmp_path):
    model = raykiln.load(STORED / "ngp-sg")
    tree = read_octree(raykiln.bake(model, tmp_path / "t.npz", sh_degree=2, **AT_CENTRES).out)
    directions = torch.tensor(model.cameras[0].forward).float().expand(tree.leaf_count, 3)
    assert (tree.basis, tree.terms) == ("SH", 9)
    assert colour_errors(tree, model.field, directions).mean() < 0.01


def test_the_lobes_turn_with_ndc(tmp_path):
    class SgEgg(Egg):
        lobes = Lobes(9, learnt=False)

        def sg(self, features):
            return (torch.arange(27.0).sin() * 3).view(3, 9).expand(len(features), 3, 9)

        def colour(self, features, directions, frame):
            return self.lobes.colour(self.sg(features), directions)

    model = forward_facing(SgEgg(walled=True))
    out = raykiln.bake(model, tmp_path / "t.npz", ndc=True, resolution=32).out
    pictures = (each.render(NEW_VIEW).to_uint8() for each in (raykiln.load(out), model))
    assert read_octree(out).basis == "SG" and psnr(*pictures) > 40


def test_gaussians_are_tuned_as_fast_as_harmonics(tiny_run, tmp_path):
    """Both trees start grey. svox divides its 25 Gaussians by 25, which must not slow them."""
    path = raykiln.bake(tiny_run, tmp_path / "t.npz", resolution=16, sh_degree=4).out
    tree = read_octree(path)
    tree.coefficients.zero_()
    gains = []
    for name, lobes in ("SH", None), ("SG", Lobes(25, learnt=False).rows()):
        write_octree(path, dataclasses.replace(tree, basis=name, lobes=lobes))
        gains.append(raykiln.tune(path, tmp_path / "tuned.npz", memory="400kB").gain)
    assert gains[0] > 2 and gains[1] > gains[0] - 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "ngp"}, "needs --model ngp-sh or nerf-sh"),
        ({"model": "ngp-sh", "sh_degree": 0}, "only one"),
        ({"model": "ngp-sh", "sg_lobes": 26}, "from 1 to 25"),
        ({"model": "nerf-sh", "nerf_head": "view"}, "has no basis"),
    ],
)
def test_flags_that_do_not_fit_are_refused(options, cause):
    with pytest.raises(RaykilnError, match=cause):
        plan_training({"sg_lobes": 9, **options})
