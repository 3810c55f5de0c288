import dataclasses
import gzip
import io
import json
import struct
import zipfile
from types import SimpleNamespace

import gsply
import numpy as np
import pytest
import torch
from gsply import sog_reader
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize

from raykiln.errors import RaykilnError
from raykiln.geometry.harmonics import sh_basis
from raykiln.geometry.upright_box import UprightBox, upright_axes
from raykiln.splats.formats import decode_splats, encode_splats, read_splats, write_splats
from raykiln.splats.formats.codebooks import cluster_means, cluster_rows
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.transform import moved
from tests.splats.clouds import CENTRE, UP, from_gsply, largest_errors, random_scene

# Half a step of each format, in position, log scale, degrees, opacity and harmonics. Turning a
# file back to the world mixes errors, and so may make the largest about twice as large.
PRECISION = {
    ".ply": (1e-6, 0, 1e-4, 0, 1e-5),
    ".compressed.ply": (3e-3, 1e-3, 0.3, 0.002, 0.05),
    ".spz": (2e-3, 1 / 32, 0.3, 0.002, 0.08),
    ".sog": (3e-3, 0.02, 1.2, 0.002, 0.03),
}


@pytest.fixture
def gsply_read(monkeypatch):
    """gsply's readers, with Pillow in place of its optional WebP library."""

    def webp_decode(data):
        return np.array(Image.open(io.BytesIO(data)).convert("RGBA"), np.int64)

    monkeypatch.setattr(sog_reader, "imagecodecs", SimpleNamespace(webp_decode=webp_decode))
    readers = {".ply": gsply.plyread, ".spz": gsply.read_spz}
    return lambda path: from_gsply(readers.get(path.suffix, sog_reader.sogread)(str(path)))


def plain_ply(names, rows, encoding="binary_little_endian", newline="\n"):
    properties = [f"property float {name}" for name in names.split()]
    lines = ["ply", f"format {encoding} 1.0", f"element vertex {len(rows)}", *properties]
    header = newline.join([*lines, "end_header", ""]).encode()
    if encoding == "ascii":
        return header + "".join(" ".join(map(str, row)) + newline for row in rows).encode()
    return header + np.array(rows, ">f4" if "big" in encoding else "<f4").tobytes()


NAMES = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
ROW = [1, 2, 3, 0.5, 0, -0.5, 2, -1, -2, -3, 0, 0, 2, 0]


@pytest.mark.parametrize("suffix", PRECISION)
@settings(max_examples=8)
@given(st.integers(1, 300), st.integers(0, 3), st.integers(0, 99), st.booleans(), st.booleans())
def test_a_file_comes_back_in_the_world(suffix, count, degree, seed, antialiased, upright):
    scene = random_scene(count, degree, seed, antialiased, cameras=3)
    back = decode_splats(encode_splats(scene, suffix, upright), f"a{suffix}")
    assert (back.splats.sh_degree, back.splats.antialiased) == (degree, antialiased)
    assert (largest_errors(back.splats, scene.splats) <= PRECISION[suffix]).all()


def test_a_dot_splat_has_the_published_layout():
    scene = decode_splats(plain_ply(NAMES, [ROW]), "a.ply")
    data = encode_splats(scene, ".splat")
    expected = (1, 2, 3, *np.exp([-1, -2, -3]), 163, 128, 92, 225, 128, 128, 255, 128)
    assert struct.unpack("<6f8B", data) == pytest.approx(expected)
    assert largest_errors(decode_splats(data, "a.splat").splats, scene.splats).max() < 0.01


@pytest.mark.parametrize("suffix", PRECISION)
def test_gsply_reads_our_files_as_we_do(suffix, tmp_path, gsply_read, monkeypatch):
    for module in (gsply.reader, gsply.spz, sog_reader):  # compiling their kernels takes 20 s
        for name, value in vars(module).items():
            if hasattr(value, "py_func"):
                monkeypatch.setattr(module, name, value.py_func)
    path = tmp_path / f"a{suffix}"
    write_splats(path, random_scene())
    errors = largest_errors(read_splats(path).splats, gsply_read(path), same_order=True)
    assert errors.max() < 1e-3


@pytest.mark.parametrize("name", ["biker.compressed.ply", "biker.spz", "playbot"])
def test_other_tools_files_have_gsplys_values(name, real_data, gsply_read):
    path = real_data("splats") / name
    scene = read_splats(path)
    some = slice(None, None, 7)
    errors = largest_errors(scene.splats.select(some), gsply_read(path).select(some), True)
    assert errors.max() < 1e-3
    assert scene.scene_info.up == (0, 1 if name.endswith(".spz") else -1, 0)
    inside = UprightBox.from_bounds(scene.scene_info.bounds).contains(scene.splats.means.numpy())
    assert inside.mean() > 0.9


@pytest.mark.parametrize(
    ("version", "position", "rotation"),
    [
        (1, np.array([1.5, -2, 0.25], "<f2").tobytes(), bytes([255, 128, 128])),
        (2, bytes.fromhex("001800 00e0ff 000400"), bytes([255, 128, 128])),
        (3, bytes.fromhex("001800 00e0ff 000400"), bytes(4)),
    ],
)
def test_older_spz_versions_are_read(version, position, rotation):
    header = struct.pack("<4sIIBBBB", b"NGSP", version, 1, 0, 12, 1, 0)
    data = gzip.compress(header + position + bytes([51, 255, 0, 255, 160, 144, 0]) + rotation)
    scene = decode_splats(data, "a.spz")
    splats = scene.splats
    assert splats.means.tolist() == [[1.5, -2, 0.25]]
    assert splats.log_scales.tolist() == [[0, -1, -10]]
    assert splats.rotations[0].tolist() == pytest.approx([0, 1, 0, 0], abs=0.01)
    assert splats.opacity_logits.sigmoid().item() == pytest.approx(0.2)
    assert (splats.antialiased, scene.scene_info.up) == (True, (0, 1, 0))


@given(st.integers(0, 999))
def test_moved_splats_look_the_same_from_a_moved_camera(seed):
    splats = random_scene(5, seed=seed, cameras=0).splats
    turn = Rotation.random(random_state=seed)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([turn.as_matrix(), (1, 2, 3)])
    after = moved(splats, matrix)

    def colours(splats, eye):
        directions = normalize(splats.means - torch.tensor(eye).float())
        return (sh_basis(directions, 16)[:, :, None] * splats.sh).sum(1)

    def axes(splats):
        return Rotation.from_quat(splats.rotations.roll(-1, 1).numpy()).as_matrix()

    torch.testing.assert_close(colours(after, (1, 2, 3)), colours(splats, (0, 0, 0)))
    np.testing.assert_allclose(axes(after), turn.as_matrix() @ axes(splats), atol=1e-6)


@pytest.mark.parametrize(("suffix", "up"), [(".ply", -1), (".spz", 1), (".sog", -1)])
def test_other_programs_get_the_subject_upright_and_centred(suffix, up, tmp_path, gsply_read):
    scene = random_scene(2)
    middle = CENTRE + 0.5
    scene.splats.means[:] = torch.tensor(np.array([middle, middle + UP]))
    subject = UprightBox(tuple(middle), tuple(map(tuple, upright_axes(UP))), (1, 1, 2), True)
    scene = SplatScene(scene.splats, dataclasses.replace(scene.scene_info, subject=subject))
    path = tmp_path / f"a{suffix}"
    write_splats(path, scene, upright=True)
    means = sorted(gsply_read(path).means.tolist(), key=np.linalg.norm)
    np.testing.assert_allclose(means, [(0, 0, 0), (0, up, 0)], atol=1e-3)
    assert read_splats(path).scene_info.subject == subject


@pytest.mark.parametrize("suffix", [*PRECISION, ".glb"])
def test_the_record_has_cameras_and_no_path(suffix):
    scene = random_scene(5)
    data = encode_splats(scene, suffix, upright=True)
    assert b"file_from_model" in data
    assert b"/home/me" not in data
    if suffix.endswith(".ply"):
        assert data.index(b"end_header") < 10_000
    if suffix != ".glb":
        found = decode_splats(data, f"a{suffix}").scene_info
        assert (found.bounds, found.up, len(found.cameras)) == (scene.scene_info.bounds, UP, 24)
        assert all(any(map(camera.is_like, scene.scene_info.cameras)) for camera in found.cameras)


def test_gltf_holds_activated_values_by_the_extensions_names():
    splats = (scene := random_scene(7, degree=1)).splats
    data = encode_splats(scene, ".glb")
    length = int.from_bytes(data[12:16], "little")
    document = json.loads(data[20 : 20 + length])
    attributes = document["meshes"][0]["primitives"][0]["attributes"]
    for name, expected in {
        "ROTATION": splats.rotations[:, [1, 2, 3, 0]],
        "SCALE": splats.log_scales.exp(),
        "OPACITY": splats.opacity_logits.sigmoid(),
        "SH_DEGREE_1_COEF_2": splats.sh[:, 3],
    }.items():
        view = document["bufferViews"][attributes[f"KHR_gaussian_splatting:{name}"]]
        values = np.frombuffer(data, "<f4", expected.numel(), 28 + length + view["byteOffset"])
        np.testing.assert_allclose(values, expected.flatten(), atol=1e-6)


@pytest.mark.parametrize("encoding", ["ascii", "binary_big_endian", "binary_little_endian"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_ply_is_read_by_name_in_any_encoding(encoding, newline):
    names = " ".join(reversed(NAMES.split()))
    splats = decode_splats(plain_ply(names, [ROW[::-1]], encoding, newline), "a.PLY").splats
    assert (splats.means.tolist(), splats.rotations.tolist()) == ([[1, 2, 3]], [[0, 0, 1, 0]])


def test_flat_and_filtered_splats_are_read():
    flat = plain_ply(NAMES.replace("scale_2", "other"), [ROW])
    assert decode_splats(flat, "a.ply").splats.log_scales[0, 2] < -8
    row = [0, 0, 0, 0, 0, 0, np.inf, *np.log([3, 3, 3]), 1, 0, 0, 0, 4]
    splats = decode_splats(plain_ply(f"{NAMES} filter_3D", [row]), "a.ply").splats
    assert splats.log_scales.exp()[0].tolist() == pytest.approx([5, 5, 5])
    assert splats.opacity_logits.sigmoid().item() == pytest.approx(0.6**3)


def test_a_stray_splat_does_not_move_another_tools_box():
    rows = [[x, x, x, *ROW[3:]] for x in [*np.linspace(0, 10, 200), 1e6]]
    bounds = decode_splats(plain_ply(NAMES, rows), "a.ply").scene_info.bounds
    assert (*bounds.low, *bounds.high) == pytest.approx((0, 0, 0, 10, 10, 10), abs=1.5)


def test_a_zipped_sog_folder_is_read(tmp_path):
    scene = random_scene(9)
    zipfile.ZipFile(io.BytesIO(encode_splats(scene, ".sog"))).extractall(tmp_path / "scene")
    zipfile.main(["-c", str(tmp_path / "a.sog"), str(tmp_path / "scene")])
    for name in ("scene", "scene/meta.json", "a.sog"):
        assert largest_errors(read_splats(tmp_path / name).splats, scene.splats)[0] < 0.01
    (tmp_path / "scene/quats.webp").unlink()
    with pytest.raises(RaykilnError, match=r"lacks quats\.webp"):
        read_splats(tmp_path / "scene")


def test_nans_are_left_out_with_a_warning(capsys):
    scene = decode_splats(plain_ply(NAMES, [ROW, [np.nan, *ROW[1:]], ROW]), "a.ply")
    assert len(scene.splats) == 2
    scene.splats.sh[0] = np.inf
    assert len(encode_splats(scene, ".splat")) == 32
    assert capsys.readouterr().err.count("NaN or infinite numbers in 1 splats") == 2


def spz_claiming(count, version=3):
    return gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", version, count, 3, 12, 0, 0))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.sog", b"", "is empty"),
        ("a.ply", b"<html>Not found", r"not a \.ply file: it starts with b'<html>"),
        ("a.splat", b"Not found".ljust(64), "not unit quaternions"),
        ("a.splat", plain_ply(NAMES, [ROW]), r"Rename it to end in \.ply"),
        ("a.ply", spz_claiming(1), r"Rename it to end in \.spz"),
        ("a.ply", plain_ply("x y z red green blue", [range(6)]), "plain point cloud"),
        ("a.ply", plain_ply(NAMES.replace("rot_3", "w"), [ROW]), "lacks the vertex property rot_3"),
        ("a.ply", plain_ply(NAMES, []), "holds no splats"),
        ("a.ply", plain_ply(NAMES, [[np.nan] * 14]), "only NaN"),
        ("a.ply", plain_ply(NAMES, [ROW]).replace(b"x 1", b"x 19000000"), "19,000,000 splats need"),
        ("a.ply", plain_ply(NAMES, [ROW]).replace(b"x 1", b"x 9000000000"), "limit of 20,000,000"),
        ("a.spz", spz_claiming(19_000_000), "cut short"),
        ("a.spz", spz_claiming(1, version=5), "version 5"),
        ("a.spz", gzip.compress(b"some other thing, packed"), "gzip archive of something else"),
        ("a.glb", b"glTF....", "does not read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(name, data, cause):
    with pytest.raises(RaykilnError, match=f"^{name} .*{cause}"):
        decode_splats(data, name)


@pytest.fixture(scope="module")
def small_files():
    scene = random_scene(20, degree=1, cameras=1)
    return {suffix: encode_splats(scene, suffix) for suffix in [*PRECISION, ".splat"]}


@pytest.mark.parametrize("suffix", [*PRECISION, ".splat"])
def test_a_cut_file_says_so(suffix, small_files):
    for fraction in (0.11, 0.52, 0.97):
        data = small_files[suffix]
        with pytest.raises(RaykilnError, match="cut short"):
            decode_splats(data[: int(fraction * len(data))], f"a{suffix}")


@pytest.mark.parametrize("suffix", [*PRECISION, ".splat"])
@settings(max_examples=40)
@given(st.floats(0, 1), st.binary(min_size=1, max_size=4))
def test_damage_gives_finite_splats_or_a_message(suffix, small_files, place, noise):
    data = small_files[suffix]
    start = int(place * len(data))
    try:
        splats = decode_splats(
            data[:start] + noise + data[start + len(noise) :], f"a{suffix}"
        ).splats
    except RaykilnError:
        return
    assert splats.sh.isfinite().all()


def test_clustering_spends_its_centres_on_the_rows_that_matter():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(2000, 9, generator=generator)
    weights = torch.where(torch.arange(2000) < 100, 1000.0, 1.0)
    clusters = cluster_rows(rows, weights, 256)
    assert 200 < clusters.max() < 256
    errors = (cluster_means(rows, weights, clusters, 256)[clusters] - rows).square().mean(1)
    assert errors[:100].mean() < 0.02
    assert errors[100:].mean() < 0.6
