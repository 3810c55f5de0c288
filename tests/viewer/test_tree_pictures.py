"""The browser's ray marcher against the Python renderer."""

import dataclasses
import zipfile

import numpy as np
import pytest
import torch

from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.placement import Placement
from raykiln.geometry.upright_box import UprightBox
from raykiln.octree.npz import write_octree
from raykiln.octree.renderer import open_octree
from raykiln.runtime.devices import choose_compute
from raykiln.viewer.frames import FrameRequest, encode_frame
from tests.trees import KINDS, ball_tree, make_tree
from tests.viewer.pages import EYE, SMALL, TARGET, camera, decibels, decode


def with_small_textures(page, side):
    small = f"""function (name) {{
      return name === this.MAX_TEXTURE_SIZE ? {side} : real.call(this, name);
    }}"""
    return page.replacing("WebGL2RenderingContext.prototype", "getParameter", small)


def rendered(path, view=None):
    return open_octree(path, choose_compute("cpu", "reference")).render(view or camera())


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_tree_matches(shared_page, tree_file, kind):
    picture = shared_page.show(tree_file(kind)).picture()
    assert decibels(picture, rendered(tree_file(kind)).to_uint8()) > 45


@pytest.mark.parametrize(
    "orbit",
    [
        {"eye": (0.4, 0.45, 0.5), "fov": 90},
        {"eye": (3.0, 0.0, 0.0), "target": (0, 0, 0), "up": (0, -1, 0)},
        {"eye": (9.0, 2.0, 1.0), "fov": 100},
    ],
    ids=["inside the box", "along an axis", "outside the panorama"],
)
def test_awkward_cameras_match(shared_page, tree_file, orbit):
    picture = shared_page.show(tree_file("panorama"), **orbit).picture()
    assert decibels(picture, rendered(tree_file("panorama"), camera(**orbit)).to_uint8()) > 40


@pytest.mark.parametrize("kind", ["SH4", "compressed", "ndc"])
def test_a_tree_of_a_far_and_tiny_scene_matches(shared_page, tree_file, tmp_path, kind):
    placement = Placement((583000.3, 4507000.7, 35.1), 2.0**-15)
    tree = make_tree(kind)
    scene_info = dataclasses.replace(tree.scene_info, placement=placement)
    write_octree(path := tmp_path / "far.npz", dataclasses.replace(tree, scene_info=scene_info))
    page = shared_page.show(path, eye=placement.to_world(EYE), target=placement.to_world(TARGET))
    assert decibels(page.picture(), rendered(tree_file(kind)).to_uint8()) > 45


@pytest.mark.parametrize(
    "orbit",
    [{"eye": (0.5, 0.4, 0.3), "fov": 90}, {"eye": (-3.0, 2.0, 0.5)}, {"target": (2.0, 1.0, 1.0)}],
    ids=["inside", "looking back", "along the near plane"],
)
def test_awkward_cameras_match_in_ndc(shared_page, tree_file, orbit):
    orbit = {"fov": 100, **orbit}
    picture = shared_page.show(tree_file("ndc"), **orbit).picture()
    assert picture.std() > 10
    assert decibels(picture, rendered(tree_file("ndc"), camera(**orbit)).to_uint8()) > 40


def test_depth_and_crop_are_in_the_world_for_a_tree_in_ndc(shared_page, tree_file, tmp_path):
    """The page crops to a box round the frustum's nearer part, which it also spreads depth over."""
    tree = dataclasses.replace(ball_tree("SH1", 5), ndc=make_tree("ndc").ndc)
    write_octree(path := tmp_path / "ndc.npz", tree)
    sides = torch.tensor([-1.0, 1])
    corners, _ = tree.ndc.to_world(torch.cartesian_prod(sides, sides, sides.clamp_max(0.5)))
    box = Bounds(as_vector(corners.amin(0)), as_vector(corners.amax(0)))
    middle, reach = (box.centre - EYE) @ camera().forward, 0.65 * np.linalg.norm(box.size) / 2
    request = FrameRequest(camera(), (1, 1, 1), np.array([-reach, reach]) + middle, None, False)
    picture = shared_page.show(path).press("[data-mode=depth]").picture()
    assert decibels(picture, decode(encode_frame(rendered(path), request))) > 40

    page = shared_page.show(path).press("[data-mode=colour]")
    page.slide("Lowest X", 0.7)
    low = box.low[0] + 0.7 * box.size[0], *box.low[1:]
    part = open_octree(path, choose_compute("cpu")).cropped(
        UprightBox.from_bounds(Bounds(low, box.high))
    )
    # Python keeps or drops whole leaves, where the page cuts through them.
    found = page.picture()
    whole = decibels(found, rendered(path).to_uint8())
    assert decibels(found, part.render(camera()).to_uint8()) > max(whole + 8, 30)


def test_the_most_basis_functions_match(shared_page, tmp_path):
    write_octree(path := tmp_path / "wide.npz", ball_tree("SG64", levels=3))
    assert decibels(shared_page.show(path).picture(), rendered(path).to_uint8()) > 45


def test_a_file_by_svox_matches(shared_page, real_data):
    path = real_data("svox") / "svox_sh9.npz"
    assert decibels(shared_page.show(path).picture(), rendered(path).to_uint8()) > 45


@pytest.mark.parametrize(("kind", "side"), [("SH25", 8), ("retained", 32)])
def test_a_tree_larger_than_a_texture_matches(shared_page, tree_file, kind, side):
    assert make_tree(kind).leaf_count > side * side
    with with_small_textures(shared_page, side) as page:
        picture = page.show(tree_file(kind)).picture()
    assert decibels(picture, rendered(tree_file(kind)).to_uint8()) > 45


def test_a_tree_that_cannot_fit_names_the_command(shared_page, tree_file):
    with with_small_textures(shared_page, 8) as page:
        assert "too large" in page.drop(tree_file("retained")).problem()
    assert page.text("problem-command").startswith("raykiln compress retained.npz --out ")


def test_a_picture_painted_in_strips_has_no_seams(shared_page, tree_file):
    size = 250, 190
    with shared_page.sized(size), shared_page.with_a_slow_gpu() as page:
        picture = page.show(tree_file()).picture()
    assert decibels(picture, rendered(tree_file(), camera(size)).to_uint8()) > 45


def _legacy(arrays):
    kept = {key: arrays[key] for key in ("data_dim", "child", "data", "offset")}
    return {**kept, "invradius": np.float64(arrays["invradius3"][0])}


VARIANTS = {
    "legacy": _legacy,
    "float32": lambda arrays: {**arrays, "data": arrays["data"].astype(np.float32)},
    "int64": lambda arrays: {**arrays, "child": arrays["child"].astype(np.int64)},
    "big-endian": lambda arrays: {**arrays, "data": arrays["data"].astype(">f2")},
    "fortran": lambda arrays: {**arrays, "data": np.asfortranarray(arrays["data"])},
    "bytes": lambda arrays: {**arrays, "data_format": np.bytes_("SH4")},
    "zip64": dict,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_ways_to_save_a_tree_match(shared_page, tree_file, tmp_path, monkeypatch, variant):
    with monkeypatch.context() as patch:
        if variant == "zip64":
            patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        np.savez_compressed(path := tmp_path / "t.npz", **VARIANTS[variant](np.load(tree_file())))
    picture = shared_page.show(path).picture()
    assert decibels(picture, rendered(tree_file()).to_uint8()) > 45


def test_depth_matches_the_servers_depth_view(shared_page, tree_file):
    picture = shared_page.show(tree_file()).press("[data-mode=depth]").picture()
    middle, reach = -np.dot(EYE, camera().forward), 0.65 * 3**0.5
    request = FrameRequest(camera(), (1, 1, 1), np.array([-reach, reach]) + middle, None, False)
    assert decibels(picture, decode(encode_frame(rendered(tree_file()), request))) > 45


def test_crop_and_background_match_a_cut_tree(shared_page, tree_file, tmp_path):
    tree = make_tree("SH4")
    cells = tree.cells.clone()
    cells[0, 4:] = 0  # the half of greater x
    write_octree(cut := tmp_path / "cut.npz", dataclasses.replace(tree, cells=cells))
    page = shared_page.show(tree_file())
    page.slide("Highest X", 0.5).press("[aria-label=Black]")
    assert decibels(page.picture(), rendered(cut).to_uint8((0, 0, 0))) > 45


def test_the_panorama_can_be_hidden(shared_page, tree_file):
    page = shared_page.show(tree_file("panorama")).press("#show-panorama")
    assert decibels(page.picture(), rendered(tree_file("SH9")).to_uint8()) > 45


def test_the_cell_view_draws_the_edges_of_the_box(shared_page, tree_file):
    at_an_edge = {"eye": (5.0, -4.0, 0.5), "target": (1, -1, 0.5), "fov": 10}
    page = shared_page.show(tree_file("empty"), **at_an_edge).press("#cells")
    is_drawn = page.picture().min(-1) < 240
    assert is_drawn[:, SMALL[0] // 2].all()
    assert is_drawn.mean() < 0.2
