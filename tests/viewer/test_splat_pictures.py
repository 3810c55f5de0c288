"""The browser's splat readers and rasteriser against Python's."""

import dataclasses
import gzip
import struct

import numpy as np
import pytest
import torch

from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.splats.formats import encode_splats, read_splats, write_splats
from raykiln.viewer.frames import FrameRequest, encode_frame
from tests.viewer.pages import EYE, camera, decibels, decode
from tests.viewer.splat_scenes import renderer_of, visible_scene


def agreement(page, path, **orbit):
    expected = renderer_of(read_splats(path)).render(camera(**orbit)).to_uint8()
    assert expected.std() > 20
    return decibels(page.show(path, **orbit).picture(), expected)


@pytest.mark.parametrize(
    ("suffix", "degree", "antialiased"),
    [
        (".ply", 3, True),
        (".ply", 0, False),
        (".compressed.ply", 2, True),
        (".spz", 3, True),
        (".sog", 1, True),
        (".splat", 0, False),
    ],
)
def test_every_format_matches(shared_page, tmp_path, suffix, degree, antialiased):
    scene = visible_scene(degree=degree, antialiased=antialiased)
    write_splats(path := tmp_path / f"scene{suffix}", scene, upright=True)
    assert agreement(shared_page, path) > 50


def test_a_camera_among_more_splats_than_an_instance_holds_matches(shared_page, tmp_path):
    write_splats(path := tmp_path / "scene.ply", visible_scene(9000, degree=1))
    assert agreement(shared_page, path, eye=(0.8, -0.5, 0.3), fov=100) > 50


@pytest.mark.parametrize("version", [1, 2])
def test_early_versions_of_spz_match(shared_page, tmp_path, version):
    random, count = np.random.default_rng(0), 200
    means = random.uniform(-1, 1, (count, 3))
    fixed_point = (means * 4096).astype("<i4").view(np.uint8).reshape(-1, 4)[:, :3]
    arrays = [means.astype("<f2") if version == 1 else fixed_point]
    for low, high, width in (50, 255, 1), (50, 200, 3), (100, 130, 3), (60, 190, 3), (90, 160, 9):
        arrays.append(random.integers(low, high, (count, width), np.uint8))
    header = struct.pack("<4sIIBBBB", b"NGSP", version, count, 1, 12, 0, 0)
    path = tmp_path / "early.spz"
    path.write_bytes(gzip.compress(header + b"".join(array.tobytes() for array in arrays)))
    assert agreement(shared_page, path) > 50


def test_spz_4_by_another_tool_matches_its_compressed_ply(shared_page, real_data):
    """This is what checks the page's own Zstandard decoder."""
    pictures = []
    for name, up in ("biker.spz", 1), ("biker.compressed.ply", -1):  # half a turn about x apart
        view = {"eye": (0, 2.6 * up, 3 * up), "target": (0, 2.6 * up, 0), "up": (0, up, 0)}
        page = shared_page.choose(real_data("splats") / name)
        assert page.orbit()["up"] == pytest.approx(view["up"])
        assert read_splats(real_data("splats") / name).scene_info.up == view["up"]
        pictures.append(page.go(**view, fov=8).picture())
    first, second = pictures
    assert first.std() > 20
    assert decibels(first, second) > 33


def test_a_sog_folder_by_another_tool_matches(shared_page, real_data):
    folder = real_data("splats") / "playbot"
    view = {"eye": (1, -1.5, 2), "target": (0, -0.4, 0), "up": (0, -1, 0)}
    shared_page.choose(*folder.iterdir())
    expected = renderer_of(read_splats(folder)).render(camera(**view)).to_uint8()
    assert decibels(shared_page.go(**view).picture(), expected) > 45


def test_depth_is_the_mean_of_the_splats_depths(shared_page, tmp_path):
    write_splats(path := tmp_path / "scene.ply", scene := visible_scene())
    picture = shared_page.show(path).press("[data-mode=depth]").picture()
    depths = np.array([-0.65, 0.65]) * 3**0.5 - np.dot(EYE, camera().forward)
    request = FrameRequest(camera(), (1, 1, 1), depths, None, False)
    depth_of_each = (scene.splats.means.numpy() - EYE) @ camera().forward
    sh = torch.tensor((depth_of_each - 0.5) / CONSTANT_TERM).float()[:, None, None].repeat(1, 1, 3)
    painted = dataclasses.replace(scene, splats=dataclasses.replace(scene.splats, sh=sh))
    sums = renderer_of(painted).render(camera())
    mean = dataclasses.replace(sums, depth=sums.colour[..., 0] / sums.opacity.clip(1e-9))
    expected = decode(encode_frame(mean, request))
    assert decibels(picture, expected) > 45


def test_an_upright_crop_and_the_background_match_and_are_shared(shared_page, tmp_path):
    write_splats(path := tmp_path / "scene.ply", scene := visible_scene(), upright=True)
    page = shared_page.show(path).press("#crop-to-subject").press("[aria-label=Black]")
    is_inside = scene.scene_info.subject.contains(scene.splats.means.numpy())
    cropped = dataclasses.replace(scene, splats=scene.splats.select(is_inside))
    expected = renderer_of(cropped).render(camera()).to_uint8((0, 0, 0))
    assert decibels(page.picture(), expected) > 50
    shared = "&".join(map("=".join, page.address_fields().items()))
    assert decibels(page.go().picture(), expected) < 20
    assert decibels(page.visit_hash(shared).picture(), expected) > 50


def test_a_picture_painted_in_strips_has_no_seams(shared_page, tmp_path):
    write_splats(path := tmp_path / "scene.ply", scene := visible_scene(60))
    size = 280, 210
    view = {"eye": (1.3, -0.9, 0.6)}
    with shared_page.sized(size), shared_page.with_a_slow_gpu() as page:
        picture = page.show(path, **view).picture()
    assert decibels(picture, renderer_of(scene).render(camera(size, **view)).to_uint8()) > 50


def _whole(suffix):
    return encode_splats(visible_scene(degree=0), suffix)


def _ply(count, names, values=b""):
    properties = "".join(f"property float {name}\n" for name in names.split())
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\n{properties}end_header\n"
    )
    return header.encode() + values


def _spz(version, count):
    return gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", version, count, 3, 12, 0, 0))


NAMES = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
FAULTS = [
    ("a.ply", lambda: b"", "is empty"),
    ("a.ply", lambda: _whole(".ply")[:-100], "cut short"),
    ("a.ply", lambda: _whole(".ply")[:100], "cut short"),
    ("a.compressed.ply", lambda: _whole(".compressed.ply")[:-100], "cut short"),
    ("a.spz", lambda: _whole(".spz")[:-100], "cut short"),
    ("a.sog", lambda: _whole(".sog")[:-100], "cut short"),
    ("a.splat", lambda: _whole(".splat")[:-100], "cut short"),
    ("a.ply", lambda: _whole(".spz"), "begins like a .spz"),
    ("a.splat", lambda: _whole(".ply"), "begins like a .ply"),
    ("a.spz", lambda: b"<!DOCTYPE html>Not found", "holds a web page"),
    ("a.ply", lambda: _ply(1, "x y z", bytes(12)), "plain point cloud"),
    ("a.ply", lambda: _ply(0, NAMES), "holds no splats"),
    ("a.ply", lambda: _ply(19_000_000, NAMES), "19,000,000 splats need"),
    ("a.ply", lambda: _ply(10**12, NAMES), "the limit is 20,000,000"),
    ("a.ply", lambda: _ply(1, NAMES, b"\xff" * 56), "holds NaN"),
    ("a.ply", lambda: _whole(".ply").replace(b'"scene"', b'"other"'), "record of the scene"),
    ("a.spz", lambda: _spz(3, 19_000_000), "19,000,000 splats need"),
    ("a.spz", lambda: _spz(9, 1), "version 9"),
    ("notes.txt", lambda: b"hello", "is not a scene"),
]


@pytest.mark.parametrize(("name", "content", "message"), FAULTS)
def test_a_faulty_file_is_named_with_the_cause(shared_page, tmp_path, name, content, message):
    (path := tmp_path / name).write_bytes(content())
    problem = shared_page.drop(path).problem()
    assert name in problem
    assert message in problem


def test_splats_that_hold_nan_are_left_out_and_counted(shared_page, tmp_path):
    (path := tmp_path / "scene.ply").write_bytes(_whole(".ply")[:-4] + b"\xff" * 4)
    assert agreement(shared_page, path) > 50
    assert "NaN" in shared_page.tab.text_content("#hint")
    assert shared_page.tab.text_content("#summary").startswith("299 splats")
