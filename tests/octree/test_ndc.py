"""Trees in normalised device coordinates."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch

import raykiln
from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.placement import Placement
from raykiln.images import write_image
from raykiln.octree.npz import read_octree, write_octree
from raykiln.octree.renderer import OctreeRenderer
from raykiln.runtime.devices import choose_compute
from tests.octree.analytic import Egg, EvenSteps, ShEgg
from tests.stored.make_svox_ndc import STEP, STORED, recentring
from tests.trees import make_tree

CPU = choose_compute("cpu")
EYE = np.array([2.0, -1.6, 1.2])
SHIFTS = [(y, z) for y in (-0.5, 0, 0.5) for z in (-0.4, 0, 0.4)]


def facing(y, z):
    shift = np.array([0.8 * y, y, z])
    return Camera.looking_at(EYE + shift, shift / 2, size=(48, 36))


NEW_VIEW = facing(0.3, -0.2)


def forward_facing(field):
    return EvenSteps(field, tuple(facing(*shift) for shift in SHIFTS))


@pytest.fixture(scope="module")
def llff_model(tmp_path_factory):
    """The walled egg, with its pictures as an LLFF data set."""
    folder = tmp_path_factory.mktemp("llff")
    model = forward_facing(ShEgg(walled=True))
    rows = []
    for number, camera in enumerate(model.cameras):
        write_image(folder / f"images/{number}.png", model.render(camera).to_uint8())
        right, down, forward, position = camera.world_from_camera[:3].T
        matrix = np.column_stack([down, right, -forward, position, (36, 48, camera.fx)])
        rows.append([*matrix.flat, 2 + number / 10, 9])
    np.save(folder / "poses_bounds.npy", rows)
    model.scene_info = dataclasses.replace(model.scene_info, data=str(folder))
    return model


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_a_tree_of_svox_gives_the_colours_that_svox_rendered(backend):
    saved = np.load(STORED / "rays.npz")
    tree = OctreeRenderer(read_octree(STORED / "tree.npz"), choose_compute("cpu", backend), STEP, 0)
    rays = Rays(*(torch.tensor(saved[key]).float() for key in ("origins", "directions")))
    colour, opacity, _ = tree.trace(rays)
    assert saved["rgb"].std() > 0.1
    np.testing.assert_allclose(colour + 1 - opacity[:, None], saved["rgb"], atol=2e-4)


@pytest.mark.parametrize("field", [Egg(walled=True), ShEgg(walled=True)], ids=["fitted", "own"])
def test_a_baked_tree_looks_like_its_field_near_and_far(field, tmp_path):
    model = forward_facing(field)
    tree = read_octree(raykiln.bake(model, tmp_path / "t.npz", ndc=True, resolution=64).out)
    found, expected = OctreeRenderer(tree, CPU).render(NEW_VIEW), model.render(NEW_VIEW)
    assert psnr(found.to_uint8(), expected.to_uint8()) > 30
    assert found.opacity.min() > 0.99
    assert expected.depth.min() < 2.6 and expected.depth.max() > 7
    errors_in_z = 2 * tree.ndc.near * np.abs(1 / found.depth - 1 / expected.depth)
    assert np.quantile(errors_in_z, 0.9) < tree.box.size[2] / 64


def test_llff_data_is_baked_tuned_and_compressed_in_plenoctrees_frame(llff_model, tmp_path):
    baked = raykiln.bake(llff_model, tmp_path / "baked.npz", ndc=True, resolution=32).out
    tuned = raykiln.tune(baked, tmp_path / "tuned.npz")
    small = raykiln.compress(tuned.out, tmp_path / "small.npz")
    assert tuned.gain > 0.5 and abs(small.psnr_lost) < 0.5
    assert raykiln.evaluate(small.out).psnr > raykiln.evaluate(baked).psnr + 3
    axes, centre, scale = recentring(np.load(f"{llff_model.scene_info.data}/poses_bounds.npy"))
    for path in baked, tuned.out, small.out:
        ndc = read_octree(path).ndc
        np.testing.assert_allclose([*ndc.axes, ndc.position], [*axes, centre], atol=1e-9)
        assert ndc.near == pytest.approx(1 / scale)
        assert path.with_name(f"{path.stem}_poses_bounds.npy").is_file()


def test_a_box_is_in_ndc(llff_model, tmp_path):
    """The near plane is at a depth of 1.5, so z = 0.4 is at 5: past the egg, before the wall."""
    out = tmp_path / "t.npz"
    raykiln.bake(llff_model, out, ndc=True, resolution=32, box=(-9, -9, -9, 9, 9, 0.4))
    opacity = raykiln.load(out).render(NEW_VIEW).opacity
    assert opacity[0, 0] == 0 and opacity[18, 24] == 1
    with pytest.raises(RaykilnError, match="--box is in NDC"):
        raykiln.bake(llff_model, out, ndc=True, box=(-1, -1, 2, 1, 1, 3))


@pytest.mark.parametrize("cameras", [None, ()], ids=["all round", "none"])
def test_photos_that_do_not_face_one_way_are_refused(cameras, tmp_path):
    with pytest.raises(RaykilnError, match="face one way"):
        raykiln.bake(EvenSteps(Egg(), cameras), tmp_path / "t.npz", ndc=True)


@pytest.mark.parametrize("placement", [Placement(), Placement((4e7, -2e8, 1e6), 2.0**14)])
def test_the_side_file_says_what_the_keys_do(placement, tmp_path):
    tree = make_tree("ndc")
    scene_info = dataclasses.replace(tree.scene_info, placement=placement)
    write_octree(path := tmp_path / "t.npz", dataclasses.replace(tree, scene_info=scene_info))
    ours = read_octree(path)
    keys = dict(np.load(path))
    assert keys["format_version"] == 2 and keys["data"].dtype == np.float16
    added = "format_version", "staging", "ndc_camera", "ndc_frustum"
    np.savez(path, **{key: value for key, value in keys.items() if key not in added})
    bare = read_octree(path)
    np.testing.assert_allclose(ours.ndc.world_from_camera, tree.ndc.world_from_camera, atol=1e-9)
    np.testing.assert_allclose(bare.ndc.position, placement.to_world(tree.ndc.position))
    np.testing.assert_allclose(bare.ndc.axes, tree.ndc.axes, atol=1e-6)
    assert (ours.ndc.near, bare.ndc.near / placement.unit) == pytest.approx((1.5, 1.5))
    assert ours.ndc.gains == bare.ndc.gains == tree.ndc.gains
    assert torch.equal(ours.cube_transform, tree.cube_transform)
    assert torch.equal(ours.density, bare.density)


def test_a_side_file_that_is_left_over_does_not_mislead(tmp_path):
    write_octree(path := tmp_path / "t.npz", make_tree("ndc"))
    write_octree(path, make_tree("SH4"))
    assert read_octree(path).ndc is None and np.load(path)["format_version"] == 1


def test_a_site_needs_no_side_file(tmp_path):
    raykiln.view(STORED / "tree.npz", export=tmp_path)
    found, expected = (read_octree(p).ndc for p in (tmp_path / "scene.npz", STORED / "tree.npz"))
    assert found.near == expected.near and not list(tmp_path.glob("*.npy"))


def test_rays_that_never_reach_the_near_plane_hit_nothing():
    tree = make_tree("ndc")
    right, _, back = torch.tensor(tree.ndc.axes).float()
    directions = torch.stack([back, right, -back])
    origins = torch.tensor(tree.ndc.position).float().repeat(3, 1)
    colour, opacity, distance = OctreeRenderer(tree, CPU).trace(Rays(origins, directions))
    assert not (colour[:2].any() or opacity[:2].any() or distance[:2].any())
    assert opacity[2] > 0.9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:, :15], "N×17"),
        (lambda rows: rows[:0], "1 to 10000 poses"),
        (lambda rows: np.tile(rows, (3000, 1)), "1 to 10000 poses"),
        (lambda rows: rows * (np.arange(17) < 15), "nearest depth is 0"),
        (lambda rows: rows * np.nan, "not finite"),
        (lambda rows: [rows[0], rows[0] * [*[1, -1, -1, 1, 1] * 3, 1, 1]], "face one way"),
    ],
)
def test_a_bad_side_file_is_explained(change, cause, tmp_path):
    shutil.copy(STORED / "tree.npz", tmp_path)
    np.save(tmp_path / "tree_poses_bounds.npy", change(np.load(STORED / "tree_poses_bounds.npy")))
    with pytest.raises(RaykilnError, match=cause):
        read_octree(tmp_path / "tree.npz")


@pytest.mark.parametrize("key", ["ndc_camera", "ndc_frustum"])
@pytest.mark.parametrize("factor", [0, np.nan, 1e30])
def test_a_bad_key_is_named(key, factor, tmp_path):
    write_octree(path := tmp_path / "t.npz", make_tree("ndc"))
    keys = dict(np.load(path))
    np.savez(path, **{**keys, key: keys[key] * factor})
    with pytest.raises(RaykilnError, match=key):
        read_octree(path)
