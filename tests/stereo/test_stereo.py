"""Matched and guessed depths against those of an analytic scene."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import ndimage

from raykiln.data.pixels import IGNORED_WORD
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.lenses import Lens
from raykiln.methods.splat.free_space import FreeSpace
from raykiln.stereo.infill import filled, find_setting
from raykiln.stereo.matching import match
from raykiln.stereo.photos import shrink
from tests import yard

BOUNDS = Bounds.around(yard.BALL, 1.0, unbounded=True)
UP = (0.05, 0.0, 1.0)


def small_photo(camera, masked=np.s_[:0]):
    rgba = np.dstack(
        [yard.photograph(camera)[0], np.full((camera.height, camera.width), 255, "u1")]
    )
    words = torch.from_numpy(rgba).view(torch.int32)[..., 0]
    words[masked] = IGNORED_WORD
    return shrink(words, camera, 20_000, np.empty((0, 3)), False)


def true_inverse_depths(photo):
    """At the nodes, which lie on pixels' corners."""
    camera = photo.camera
    shifted = dataclasses.replace(camera, cx=camera.cx + 0.5, cy=camera.cy + 0.5)
    return photo.at_nodes(1 / yard.photograph(shifted)[1])


def is_interior(truth):
    """The nodes whose patches hold no outline, where a patch has two depths."""
    return ndimage.maximum_filter(truth, 3) <= 1.3 * ndimage.minimum_filter(truth, 3)


@pytest.fixture(scope="module", params=[Lens(), Lens(k1=-0.15, k2=0.03)], ids=["pinhole", "barrel"])
def maps(request):
    views = yard.cameras(12, size=(200, 150))
    photos = [small_photo(dataclasses.replace(view, lens=request.param)) for view in views]
    return match(photos, BOUNDS, UP, seed=0)


def test_matched_depths_are_true(maps):
    for own in maps[1:-1]:
        truth = true_inverse_depths(own.photo)
        solid = (truth > 0) & is_interior(truth)
        assert own.known[solid].mean() > 0.5
        errors = np.abs(own.inverse_depths[own.known & solid] / truth[own.known & solid] - 1)
        assert np.median(errors) < 0.01
        assert np.quantile(errors, 0.9) < 0.06


def test_the_ground_and_the_sky_are_found_and_filled_in(maps):
    setting = find_setting(maps, BOUNDS, UP)
    assert setting.ground.normal == pytest.approx([0, 0, 1], abs=0.01)
    assert setting.ground.offset == pytest.approx(0, abs=0.02)
    for own in maps:
        full = filled(own, setting)
        truth = true_inverse_depths(own.photo)
        assert full.sky[truth == 0].mean() > 0.95
        assert full.sky[truth > 0].mean() < 0.01
        assert (full.inverse_depths > 1.2 * truth + 0.01)[is_interior(truth)].mean() < 0.02


def test_free_space_is_the_air_and_not_the_surfaces(maps):
    setting = find_setting(maps, BOUNDS, UP)
    free_space = FreeSpace.from_maps([filled(own, setting) for own in maps], setting)
    outwards = torch.nn.functional.normalize(torch.randn(500, 3, generator=torch.manual_seed(0)))
    on_ball = torch.tensor(yard.BALL).float() + yard.RADIUS * outwards
    assert not free_space.contains(on_ball).any()
    assert not free_space.contains(outwards * torch.tensor([2, 2, 0])).any()
    assert free_space.contains(torch.tensor([0, 0, 1.7]) + 0.15 * outwards).all()
    assert free_space.contains(torch.tensor([0.5, 1.3, 0.45]) + 0.15 * outwards).all()


def test_nothing_is_matched_under_a_mask():
    photos = [small_photo(view, np.s_[:, :60]) for view in yard.cameras(12)[:5]]
    for own in match(photos, BOUNDS, UP, seed=0):
        assert not own.known[:, :15].any()
        assert own.known[:, 16:].any()
