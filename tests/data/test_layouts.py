"""Files and folders as people arrange them."""

import json
import shutil

import numpy as np
import pytest

from raykiln.data.locate import is_data_set
from raykiln.data.read import describe_skipped
from raykiln.errors import RaykilnError
from tests.datasets import (
    OPENGL,
    assert_same_rays,
    cameras_of,
    picture,
    read,
    ring,
    save,
    transforms_document,
    write_images,
    write_transforms,
)


def names(scene, split):
    return [frame.name for frame in scene.split(split)]


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("held_out", ["transforms_test.json", "transforms_val.json"])
def test_a_split_file_beside_transforms_json(tmp_path, held_out, copied):
    document = transforms_document()
    frames = document["frames"]
    write_transforms(tmp_path, {"frames": frames[3:5]}, held_out)
    write_transforms(
        tmp_path, {**document, "frames": frames if copied else frames[:3] + frames[5:]}
    )
    for path in (tmp_path, tmp_path / "transforms.json"):
        scene = read(path)
        assert names(scene, "test") == ["p3", "p4"]
        assert names(scene, "train") == ["p0", "p1", "p2", "p5", "p6", "p7", "p8"]


def test_a_test_file_without_images_is_not_a_split(tmp_path):
    path = {"frames": [{"transform_matrix": np.eye(4).tolist()}]}
    write_transforms(write_transforms(tmp_path), path, "transforms_test.json")
    scene = read(tmp_path)
    assert (names(scene, "test"), scene.skipped) == (["p0", "p8"], ())


def test_a_data_set_one_folder_down(tmp_path):
    write_transforms(tmp_path / "scan")
    assert is_data_set(tmp_path)
    assert read(tmp_path).location == str(tmp_path / "scan")
    write_transforms(tmp_path / "other")
    with pytest.raises(RaykilnError, match=r"holds 2 data sets \(other, scan\)"):
        read(tmp_path)
    write_images(tmp_path)
    assert not is_data_set(tmp_path)


def test_a_renamed_folder_of_images(tmp_path):
    (write_transforms(tmp_path) / "images").rename(tmp_path / "input")
    write_images(tmp_path / "depth")
    assert {frame.image.parent.name for frame in read(tmp_path).frames} == {"input"}
    write_images(tmp_path / "edited")
    with pytest.raises(RaykilnError, match=r"could be those in .*edited or those in .*input"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (lambda path: path.with_suffix(".exr").touch(), "p0.exr is there, but EXR"),
        (lambda path: path.with_suffix(".CR2").touch(), "p0.CR2 is there, but raw CR2"),
        (lambda path: path.symlink_to("/gone/a.png"), "p0.png is a link to /gone/a.png"),
        (lambda path: path.with_name(f".{path.name}.icloud").touch(), "still in iCloud"),
    ],
)
def test_a_file_that_is_there_is_not_called_missing(tmp_path, replace, cause):
    first, *others = sorted((write_transforms(tmp_path) / "images").iterdir())
    first.unlink()
    replace(first)
    said = describe_skipped(read(tmp_path))
    assert cause in said
    assert "missing" not in said.replace(str(tmp_path), "")
    for path in others:
        path.unlink()
        replace(path)
    with pytest.raises(RaykilnError, match=f"can be used. .*{cause}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (lambda path: path.with_suffix(".tar.gz").touch(), "images.tar.gz is an archive"),
        (lambda path: path.symlink_to("/gone/photos"), "images is a link to /gone/photos"),
    ],
)
def test_what_stands_in_place_of_the_images_is_named(tmp_path, replace, cause):
    shutil.rmtree(write_transforms(tmp_path) / "images")
    replace(tmp_path / "images")
    with pytest.raises(RaykilnError, match=f"can be used. .*{cause}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("transforms (1).json", r"If transforms \(1\).json holds the poses, rename it"),
        ("transforms.json.txt", "If transforms.json.txt holds the poses, rename it"),
        ("sparse.zip", "sparse.zip is an archive"),
        ("sparse/0/project.ini", "sparse is there, but it holds no cameras.bin"),
    ],
)
def test_poses_that_are_nearly_there_are_named(tmp_path, name, cause):
    write_images(tmp_path / "images")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(RaykilnError, match=f"{cause}.* finds the poses of bare photos"):
        read(tmp_path)


def test_a_listed_exr_is_named_or_its_converted_copy_is_used(tmp_path):
    write_transforms(tmp_path, json.loads(json.dumps(transforms_document()).replace("png", "exr")))
    (tmp_path / "images/p0.exr").touch()
    (tmp_path / "images/p1.png").rename(tmp_path / "images/p1.exr")
    scene = read(tmp_path)
    assert scene.skipped == ("images/p1.exr",)
    assert "EXR files are not read" in scene.unusable[0]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"version https://git-lfs.github.com", "Git LFS")]
)
def test_a_file_that_never_arrived(tmp_path, content, cause):
    (write_transforms(tmp_path) / "images/p4.png").write_bytes(content)
    with pytest.raises(RaykilnError, match=f"p4.png: .*{cause}"):
        read(tmp_path)


def with_opencv_axes(**fields):
    document = transforms_document(**fields)
    for frame in document["frames"]:
        frame["transform_matrix"] = (frame["transform_matrix"] @ OPENGL).tolist()
    return document


def write_points(path, points):
    header = f"ply\nformat ascii 1.0\nelement vertex {len(points)}\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz") + "end_header"
    np.savetxt(path, points, header=header, comments="")


POINTS = np.random.default_rng(0).uniform(-1, 1, (50, 3))


@pytest.mark.parametrize("evidence", ["points", "alpha"])
def test_cameras_that_face_away_are_turned_round(tmp_path, evidence):
    if evidence == "points":
        write_points(tmp_path / "cloud.ply", POINTS)
        write_transforms(tmp_path, with_opencv_axes(ply_file_path="cloud.ply"))
    else:
        for number in range(9):
            alpha = np.pad(np.full((12, 18), 255, np.uint8), ((10, 10), (15, 15)))
            save(tmp_path / f"images/p{number}.png", np.dstack([picture(number), alpha]))
        write_transforms(tmp_path, with_opencv_axes())
    scene = read(tmp_path)
    assert_same_rays(cameras_of(scene), ring())
    assert any("face away" in note for note in scene.assumptions)


def test_a_capture_split_into_blenders_files_keeps_its_points_and_its_up(tmp_path):
    write_points(tmp_path / "cloud.ply", POINTS)
    document = transforms_document(ply_file_path="cloud.ply", up=[0, 1, 0])
    scene = read(write_transforms(tmp_path, document, "transforms_train.json"))
    np.testing.assert_allclose(scene.points, POINTS, atol=1e-6)
    assert scene.up == (0, 1, 0)


def test_cameras_that_may_look_outward_are_left_with_a_note(tmp_path):
    scene = read(write_transforms(tmp_path, with_opencv_axes()))
    np.testing.assert_allclose(scene.frames[0].camera.forward, -ring()[0].forward, atol=1e-9)
    assert any("negate their y and z" in note for note in scene.assumptions)


def test_points_that_no_camera_sees_are_not_called_absent(tmp_path):
    write_points(tmp_path / "cloud.ply", POINTS + np.array([0, 0, 500]))
    document = transforms_document(ply_file_path="cloud.ply")
    said = " ".join(read(write_transforms(tmp_path, document)).assumptions)
    assert "No camera sees the points" in said
    assert "no points" not in said
