"""pycolmap writes the models, and says where each pixel's ray goes."""

import shutil

import numpy as np
import pytest

from raykiln.errors import RaykilnError
from tests.datasets import (
    SIZE,
    assert_same_rays,
    cameras_of,
    picture,
    read,
    ring,
    save,
    write_images,
)

pycolmap = pytest.importorskip("pycolmap")

LENSES = {
    "SIMPLE_PINHOLE": [40, 24, 16],
    "PINHOLE": [40, 43, 23, 17],
    "SIMPLE_RADIAL": [40, 23, 17, -0.1],
    "RADIAL": [40, 23, 17, -0.1, 0.05],
    "OPENCV": [40, 43, 23, 17, 0.1, -0.05, 0.01, -0.02],
    "FULL_OPENCV": [40, 43, 23, 17, 0.1, -0.05, 0.01, -0.02, 0.03, 0.2, -0.1, 0.05],
    "OPENCV_FISHEYE": [25, 26, 23, 17, 0.05, -0.02, 0.01, -0.003],
    "SIMPLE_RADIAL_FISHEYE": [25, 23, 17, 0.05],
    "RADIAL_FISHEYE": [25, 23, 17, 0.05, -0.02],
    "FISHEYE": [25, 26, 23, 17],
}
POINTS = np.random.default_rng(0).uniform(-1, 1, (30, 3))


def write_model(folder, binary, model="SIMPLE_PINHOLE", parameters=None, names=None):
    """With gaps in the numbers, and images with no observations."""
    parameters = parameters or LENSES[model]
    lens = pycolmap.Camera(camera_id=7, model=model, width=48, height=32, params=parameters)
    reconstruction = pycolmap.Reconstruction()
    reconstruction.add_camera_with_trivial_rig(lens)
    names = names or [f"p{number}.png" for number in range(9)]
    for number, (name, camera) in enumerate(zip(names, ring(), strict=False)):
        keypoints = np.ones((len(POINTS) + 1 if number % 2 == 0 else 0, 2))
        image = pycolmap.Image(name, keypoints, camera_id=7, image_id=50 - 3 * number)
        pose = pycolmap.Rigid3d(np.linalg.inv(camera.world_from_camera)[:3])
        reconstruction.add_image_with_trivial_frame(image, pose)
    for index, point in enumerate(POINTS):
        track = pycolmap.Track([pycolmap.TrackElement(image, index) for image in (50, 44)])
        reconstruction.add_point3D(point, track)
    folder.mkdir(parents=True)
    (reconstruction.write_binary if binary else reconstruction.write_text)(folder)
    return lens


@pytest.fixture
def root(tmp_path):
    write_images(tmp_path / "images")
    return tmp_path


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("model", LENSES)
def test_rays_agree_with_pycolmap(root, model, binary):
    lens = write_model(root / "sparse/0", binary, model)
    pixels = np.stack(np.meshgrid(*map(np.arange, SIZE)), -1).reshape(-1, 2) + 0.5
    local = np.column_stack([lens.cam_from_img(pixels), np.ones(len(pixels))])
    local /= np.linalg.norm(local, axis=1, keepdims=True)
    scene = read(root)
    for found, truth in zip(cameras_of(scene), ring(), strict=True):
        rays = found.rays()
        np.testing.assert_allclose(
            rays.directions, local @ truth.world_from_camera[:3, :3].T, atol=1e-5
        )
        np.testing.assert_allclose(rays.origins[0], truth.position, atol=1e-5)
    np.testing.assert_allclose(np.sort(scene.points, axis=0), np.sort(POINTS, axis=0))


@pytest.mark.parametrize("binary", [True, False])
def test_sightings_follow_the_tracks(root, binary):
    write_model(root / "sparse/0", binary)
    model = pycolmap.Reconstruction(root / "sparse/0")
    for point in model.points3D.values():
        point.error = 3.0 if np.allclose(point.xyz, POINTS[4]) else 0.5
    (model.write_binary if binary else model.write_text)(root / "sparse/0")
    well_seen = np.sort(np.delete(POINTS, 4, axis=0), axis=0)
    scene = read(root)
    assert {scene.frames[index].name for index in scene.sightings[:, 0]} == {"p0", "p2"}
    frames, points = scene.training_sightings()  # p0 is held out
    assert {scene.split("train")[index].name for index in frames} == {"p2"}
    np.testing.assert_allclose(np.sort(points, axis=0), well_seen)


@pytest.mark.parametrize(
    "place", ["sparse", "colmap/sparse/0", "Sparse/1", "sparse/text", "colmap_text"]
)
def test_places(root, place):
    write_model(root / place, binary=True)
    assert_same_rays(cameras_of(read(root)), ring())


@pytest.mark.parametrize("named", ["sparse", "sparse/0", "sparse/0/cameras.bin"])
def test_the_model_is_named_in_place_of_the_data_set(root, named):
    write_model(root / "sparse/0", binary=True)
    assert_same_rays(cameras_of(read(root / named)), ring())


def test_the_largest_model_is_used(root):
    write_model(root / "sparse/0", True, names=["p0.png", "p1.png", "p2.png"])
    write_model(root / "sparse/1", True)
    scene = read(root)
    assert len(scene.frames) == 9
    assert "2 COLMAP models" in scene.assumptions[0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n".join(line for line in text.split("\n") if line.strip()),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" 48 32 ", " 48.0 32.0 "),
    ],
)
def test_edited_text(root, edit):
    write_model(root / "sparse/0", binary=False)
    for path in (root / "sparse/0").iterdir():
        path.write_bytes(edit(path.read_text()).encode())
    assert_same_rays(cameras_of(read(root)), ring())


@pytest.mark.parametrize("binary", [True, False])
def test_names_with_spaces_and_folders(tmp_path, binary):
    names = [f"left side/my photo {number}.png" for number in range(9)]
    for name in names:
        save(tmp_path / "images" / name, picture(0))
    write_model(tmp_path / "sparse/0", True, names=names)
    if not binary:  # pycolmap may refuse to write such names as text
        shutil.rmtree(tmp_path / "sparse")
        write_model(tmp_path / "sparse/0", False)
        path = tmp_path / "sparse/0/images.txt"
        path.write_text(path.read_text().replace(" 7 p", " 7 left side/my photo "))
    assert_same_rays(cameras_of(read(tmp_path)), ring())


def test_masks_by_either_name(root):
    write_model(root / "sparse/0", binary=True)
    for name in ("p0.png.png", "p1.png"):
        save(root / "masks" / name, np.zeros(SIZE[::-1], np.uint8))
    assert [frame.kept_pixels().any() for frame in read(root).frames[:3]] == [False, False, True]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("model", "count"), [("FOV", 5), ("THIN_PRISM_FISHEYE", 12)])
def test_other_lenses_are_refused_by_name(root, binary, model, count):
    write_model(root / "sparse/0", binary, model, [40, 40, 24, 16] + [0.1] * (count - 4))
    with pytest.raises(RaykilnError, match=f"camera 7: the {model} lens is not supported"):
        read(root)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-5], lambda data: b"\xff" * 8 + data[8:]]
)
def test_damaged_binaries(root, name, damage):
    write_model(root / "sparse/0", binary=True)
    path = root / "sparse/0" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RaykilnError, match=f"{name} is cut short"):
        read(root)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cameras.txt", "# note\n7 PINHOLE 48 32 40,5 40 24 16", "cameras.txt, line 2: expected"),
        ("cameras.txt", "7 PINHOLE 48 32 40 24 16", "cameras.txt, line 1: expected"),
        ("cameras.txt", "8 PINHOLE 48 32 40 40 24 16", "camera 7, which is not in cameras.txt"),
        ("images.txt", "1 0 0 0 0 1 2 3 7 p0.png", "p0.png: the pose .* not finite"),
        ("images.txt", "1 1 0 0 0 1 2 3", "images.txt, line 1: expected"),
    ],
)
def test_mistakes_in_text(root, name, text, cause):
    write_model(root / "sparse/0", binary=False)
    (root / "sparse/0" / name).write_text(text)
    with pytest.raises(RaykilnError, match=cause):
        read(root)
