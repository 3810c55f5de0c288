import json
import math
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raykiln.errors import RaykilnError
from raykiln.geometry.lenses import Lens
from raykiln.geometry.rigid import rigid_pose
from tests.datasets import (
    FOCAL,
    SIZE,
    assert_same_rays,
    cameras_of,
    picture,
    read,
    ring,
    save,
    transforms_document,
    write_transforms,
)

FOV = 2 * math.atan(SIZE[0] / 2 / FOCAL)


def with_each(key, change):
    document = transforms_document()
    for frame in document["frames"]:
        frame[key] = change(frame[key])
    return document


def test_a_ray_follows_the_opengl_convention(tmp_path):
    save(tmp_path / "train/r_0.png", picture(0, (2, 2)))
    frame = {"file_path": "./train/r_0", "transform_matrix": np.eye(4).tolist()}
    document = {"camera_angle_x": math.pi / 2, "frames": [frame]}
    (tmp_path / "transforms_train.json").write_text(json.dumps(document))
    top_left = read(tmp_path).frames[0].camera.rays().directions[0]
    np.testing.assert_allclose(top_left, np.array([-0.5, 0.5, -1]) / math.sqrt(1.5), atol=1e-6)


@pytest.mark.parametrize(
    "document",
    [
        with_each("file_path", lambda path: ".\\" + path.replace("/", "\\")),
        with_each("file_path", lambda path: path.removesuffix(".png")),
        with_each("file_path", lambda path: path.replace(".png", ".jpg")),
        with_each("file_path", str.upper),
        with_each("file_path", lambda path: f"/home/someone/scan/{path}"),
        with_each("file_path", lambda path: f"C:\\My scans\\{path[7:]}"),
        with_each("file_path", lambda path: f"data/nerf/scan/./{path}"),
        with_each("transform_matrix", lambda matrix: matrix[:3]),
        with_each("transform_matrix", lambda matrix: np.ravel(matrix).tolist()),
        with_each("transform_matrix", lambda m: (np.array(m) * (0.01, 3, 2, 1)).tolist()),
        transforms_document(w=48.0, h=32.0),
        transforms_document(w="48", h="32", fl_x="40"),
        transforms_document(w=96, h=64, fl_x=80, cx=48, cy=32),
        transforms_document(fl_x=None, fl_y=FOCAL),
        transforms_document(fl_x=None, w=None, h=None, camera_angle_x=FOV),
        transforms_document(fl_x=1, x_fov=math.degrees(FOV)),
        transforms_document(camera_angle_x=1, is_fisheye=False, camera_model="PINHOLE"),
    ],
)
def test_variants_give_the_same_rays(tmp_path, document):
    scene = read(write_transforms(tmp_path, document))
    assert_same_rays(cameras_of(scene), ring())
    assert [frame.name for frame in scene.frames] == [f"p{number}" for number in range(9)]


def test_a_byte_order_mark_crlf_and_comments(tmp_path):
    path = write_transforms(tmp_path, transforms_document(note="a // b /* c")) / "transforms.json"
    text = "// made by hand\n/* and\nedited */" + path.read_text()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_same_rays(cameras_of(read(tmp_path)), ring())


def test_accents_as_macos_writes_them(tmp_path):
    document = transforms_document()
    document["frames"][0]["file_path"] = "images/café.png"
    write_transforms(tmp_path, document)
    decomposed = unicodedata.normalize("NFD", "images/café.png")
    (tmp_path / "images/p0.png").rename(tmp_path / decomposed)
    assert not read(tmp_path).skipped


def test_a_frames_intrinsics_override_the_files(tmp_path):
    document = transforms_document(fl_y=FOCAL, k1=0.1)
    document["frames"][1] |= {"camera_angle_x": math.pi / 2, "w": 20, "h": 30, "k1": 0}
    save(write_transforms(tmp_path, document) / "images/p1.png", picture(1, (20, 30)))
    first, second = cameras_of(read(tmp_path))[:2]
    assert (first.fx, first.lens) == (FOCAL, Lens(k1=0.1))
    assert (second.width, second.fx, second.fy) == pytest.approx((20, 10, 10))
    assert second.lens == Lens()


@pytest.mark.parametrize(
    ("fields", "lens"),
    [
        ({"k1": 0.1, "k2": 0.2, "p1": 0.3, "p2": 0.4}, Lens(0.1, 0.2, p1=0.3, p2=0.4)),
        ({"distortion_params": [1, 2, 3, 4, 5, 6]}, Lens(1, 2, 3, 4, 5, 6)),
        ({"k1": 1, "k3": 3, "k4": 4, "k5": 5, "k6": 6}, Lens(1, k3=3, d1=4, d2=5, d3=6)),
        ({"k4": 4, "k5": 0, "k6": 0}, Lens(d1=4)),
        ({"camera_model": "FULL_OPENCV", "k4": 4}, Lens(d1=4)),
        ({"is_fisheye": True, "k3": 0.1, "p1": 0}, Lens(k3=0.1, fisheye=True)),
        ({"camera_model": "OPENCV_FISHEYE", "k4": 0.1}, Lens(k4=0.1, fisheye=True)),
    ],
)
def test_lenses(tmp_path, fields, lens):
    scene = read(write_transforms(tmp_path, transforms_document(**fields)))
    assert scene.frames[0].camera.lens == lens


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (transforms_document(camera_model="EQUIRECTANGULAR"), "EQUIRECTANGULAR lens"),
        (transforms_document(latlong=True), "latlong lens"),
        (transforms_document(s1=0.01), '"s1" is not supported'),
        (transforms_document(is_fisheye=True, k5=0.01), "no k5 or k6"),
        (transforms_document(fl_x=None), "fl_x"),
        (transforms_document(fl_x=-3), "in pixels"),
        (transforms_document(fl_x=0.8), "in pixels"),
        (transforms_document(cx=1e40), "absurd"),
        (transforms_document(fl_x="wide"), '"fl_x" must be a finite number'),
        (transforms_document(fl_x=None, camera_angle_x=40), "radians"),
        (transforms_document(w=1e9), "each side"),
        (transforms_document(h=None), 'both "w" and "h"'),
        (transforms_document(up=[0, 0, 0]), '"up" must be'),
        (transforms_document(w=32, h=48), "p0.png is 48×32.*turned"),
        (transforms_document(w=48, h=48), "p0.png is 48×32.*cropped"),
        (transforms_document(w=None, h=None, cx=48, cy=32), "resized"),
        (with_each("transform_matrix", lambda m: [[math.nan] * 4] * 4), "p0.png.*not finite"),
        (with_each("transform_matrix", lambda m: np.transpose(m).tolist()), "transposed"),
        (with_each("transform_matrix", lambda m: (np.array(m) * -1).tolist()), "mirrored"),
        (with_each("transform_matrix", lambda m: [[0] * 4] * 4), "not a rotation"),
        (with_each("transform_matrix", lambda m: [[1, 2], [3]]), "3×4 or 4×4"),
        (with_each("file_path", lambda path: 7), "file_path"),
        (with_each("file_path", lambda path: "gone.png"), "None of the 9 images.*gone.png"),
        (with_each("file_path", lambda path: "p0.png"), "two different poses"),
        ({"frames": []}, "no frames"),
        ({"frames": [3]}, "frame 0"),
        ([1], "JSON object"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, document, cause):
    with pytest.raises(RaykilnError, match=cause) as error:
        read(write_transforms(tmp_path, document))
    assert str(tmp_path) in str(error.value)


def test_broken_json_gives_its_line(tmp_path):
    (tmp_path / "transforms_train.json").write_text('/* one\ntwo */ {\n"frames": [,]}')
    with pytest.raises(RaykilnError, match=r"transforms_train.json is not valid JSON.*line 3"):
        read(tmp_path)


def test_named_splits(tmp_path):
    names = {"train_filenames": ["images/p1.png", "IMAGES\\p2"], "test_filenames": ["p3.png"]}
    scene = read(write_transforms(tmp_path, transforms_document(**names)))
    assert {f.name: f.split for f in scene.frames} == {"p1": "train", "p2": "train", "p3": "test"}


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_a_point_cloud(tmp_path, encoding):
    points = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    header = f"ply\nformat {encoding} 1.0\nelement vertex 50\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += "property uint8 red\nelement face 0\nproperty list uchar int index\nend_header\n"
    if encoding == "ascii":
        body = "".join(f"{x} {y} {z} 7\n" for x, y, z in points).encode()
    else:
        body = b"".join(
            p.astype(">f4" if "big" in encoding else "<f4").tobytes() + b"7" for p in points
        )
    write_transforms(tmp_path, transforms_document(ply_file_path="sparse_pc.ply"))
    assert "sparse_pc.ply is missing" in read(tmp_path).assumptions[0]
    (tmp_path / "sparse_pc.ply").write_bytes(header.encode() + body)
    np.testing.assert_allclose(read(tmp_path).points, points, rtol=1e-6)
    (tmp_path / "sparse_pc.ply").write_bytes(header.encode() + body[:-9])
    with pytest.raises(RaykilnError, match=r"sparse_pc.ply is cut short"):
        read(tmp_path)


@given(st.integers(0, 8), st.lists(st.floats(1e-3, 1e3), min_size=3, max_size=3))
def test_scaled_and_rounded_rotations_become_rigid(number, scales):
    pose = ring()[number].world_from_camera
    found = rigid_pose(pose.round(3) * (*scales, 1), "pose")
    np.testing.assert_allclose(found, pose, atol=2e-3)
    np.testing.assert_allclose(found[:3, :3] @ found[:3, :3].T, np.eye(3), atol=1e-12)


WORDS = st.sampled_from(["", ".", "..", "7", "nan", "images", "a\0b", "é" * 300])
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    "key", ["w", "fl_x", "cx", "k1", "up", "test_filenames", "ply_file_path", "distortion_params"]
)
@given(value=JSON)
def test_any_value_gives_finite_rays_or_a_message(tmp_path_factory, key, value):
    folder = tmp_path_factory.getbasetemp() / "any_value"
    try:
        scene = read(write_transforms(folder, transforms_document(**{key: value})))
    except RaykilnError as error:
        assert str(folder) in str(error)
    else:
        assert scene.frames[0].camera.rays().directions.isfinite().all()
