import numpy as np
import pytest
import torch

from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.geometry.camera import Camera
from raykiln.geometry.harmonics import sh_colour
from raykiln.octree.bake import _levels, bake_model
from raykiln.octree.renderer import OctreeRenderer
from raykiln.settings.bake import BakeSettings
from tests.octree.analytic import CENTRE, RADII, Egg, EvenSteps, ShEgg, cameras_round

NEW_VIEW = Camera.looking_at((2, -1.5, 1.6), (0, 0, 0), size=(48, 48))


def baked(model, **options):
    return bake_model(model, BakeSettings(**{"resolution": 32, **options}))


def likeness(tree, model, camera=NEW_VIEW):
    pictures = OctreeRenderer(tree, model.compute).render(camera), model.render(camera)
    return psnr(*(picture.to_uint8() for picture in pictures))


@pytest.mark.parametrize(
    ("field", "options", "terms"),
    [
        (Egg(), {}, 9),
        (Egg(), {"keep": "density", "sh_degree": 4, "samples": 1}, 25),
        (ShEgg(), {}, 4),
        (ShEgg(), {"sh_degree": 3}, 16),
    ],
)
def test_the_tree_looks_like_its_field(field, options, terms):
    model = EvenSteps(field)
    tree = baked(model, **options)
    assert tree.terms == terms
    assert likeness(tree, model) > 35


def test_a_blurry_field_bakes_as_opaque_as_it_is():
    model = EvenSteps(Egg(peak=5.0))
    tree = baked(model, resolution=64, threshold=0.06)
    found = OctreeRenderer(tree, model.compute).render(NEW_VIEW).opacity
    expected = model.render(NEW_VIEW).opacity
    assert (expected - found)[expected > 0.9].max() < 0.03


def test_a_model_with_no_cameras_bakes_from_all_sides():
    model = EvenSteps(Egg(), cameras=())
    assert likeness(baked(model), model) > 35


def test_the_box_fits_the_subject_unless_one_is_given():
    box = baked(EvenSteps(Egg())).box
    np.testing.assert_allclose(box.centre, CENTRE, atol=0.04)
    assert (box.size / 2 > RADII.numpy()).all() and (box.size / 2 < RADII.numpy() + 0.25).all()
    given = baked(EvenSteps(Egg()), box=(0, -1, -1, 1, 1, 2)).box
    np.testing.assert_allclose([given.low, given.high], [(0, -1, -1), (1, 1, 2)], atol=1e-6)


def test_keeping_by_weight_drops_the_inside():
    model = EvenSteps(Egg(peak=300))
    assert baked(model).leaf_count < 0.7 * baked(model, keep="density").leaf_count


def test_colours_that_no_camera_saw_do_not_reach_the_tree():
    class WildFromBelow(Egg):
        def colour(self, features, directions, frame):
            return torch.where(directions[:, 2:] > 0, 1.0, 0.3).expand(-1, 3)

    tree = baked(EvenSteps(WildFromBelow(), cameras_round(lowest=0.2)))
    upwards = torch.tensor([[0.0, 0, 1]]).expand(tree.leaf_count, 3)
    assert (sh_colour(tree.coefficients.float(), upwards) - 0.3).abs().max() < 0.01


def test_the_default_resolution_follows_the_photos():
    models = (EvenSteps(ShEgg(), cameras_round(6, size)) for size in (24, 200, 4000))
    levels = [_levels(model, model.scene_info.bounds, BakeSettings()) for model in models]
    assert levels == [7, 8, 9]


def test_what_is_outside_the_box_becomes_a_panorama_at_its_distance():
    model = EvenSteps(ShEgg(walled=True), cameras_round(40, 32))
    tree = baked(model, box=(-1, -1, -1, 1, 1, 1))
    assert float(tree.panorama.sphere[3]) == pytest.approx(5, rel=0.1)
    assert likeness(tree, model) > 28


@pytest.mark.parametrize(("peak", "box"), [(0, None), (60, (5, 5, 5, 6, 6, 6)), (np.nan, None)])
def test_no_density_is_explained(peak, box):
    with pytest.raises(RaykilnError, match="nothing to bake"):
        baked(EvenSteps(Egg(peak)), box=box)


@pytest.mark.parametrize(
    "options",
    [{"resolution": 500}, {"resolution": 2048}, {"box": (0, 0, 0, 1, 0, 1)}, {"keep": "all"}],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(RaykilnError, match=f"--{next(iter(options))}"):
        BakeSettings(**options)
