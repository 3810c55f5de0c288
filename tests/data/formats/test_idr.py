import numpy as np
import pytest
import torch

from raykiln.data.pixels import is_ignored, read_frame
from raykiln.errors import RaykilnError
from tests.datasets import FOCAL, SIZE, assert_same_rays, cameras_of, picture, read, ring, save

SUBJECT = np.zeros(SIZE[::-1], bool)
SUBJECT[8:24, 12:30] = True
SPHERE = np.array([[1.5, 0, 0, 0.1], [0, 1.5, 0, 0.2], [0, 0, 1.5, 0.3], [0, 0, 0, 1]])


def write_cameras(path, cameras, multiple=1.0):
    """With pixel centres at whole numbers, the middle of 48 pixels is at 23.5."""
    calibration = np.eye(4)
    calibration[:2, :3] = [[FOCAL, 0, 23.5], [0, FOCAL, 15.5]]
    arrays = {}
    for number, camera in enumerate(cameras):
        projection = calibration @ np.linalg.inv(camera.world_from_camera)
        arrays |= {f"world_mat_{number}": multiple * projection, f"scale_mat_{number}": SPHERE}
    np.savez(path, **arrays)


@pytest.fixture
def root(tmp_path):
    for number in range(12):
        save(tmp_path / f"image/{number:06}.png", picture(number))
        save(tmp_path / f"mask/{number:03}.png", SUBJECT.astype(np.uint8) * 255)
    write_cameras(tmp_path / "cameras_sphere.npz", ring(12))
    return tmp_path


@pytest.mark.parametrize("multiple", [1, -0.01])
def test_cameras_and_box(root, multiple):
    write_cameras(root / "cameras_sphere.npz", ring(12), multiple)
    scene = read(root)
    assert_same_rays(cameras_of(scene), ring(12))
    np.testing.assert_allclose(scene.bounds.high, (1.6, 1.7, 1.8))
    assert (scene.format, scene.bounds.unbounded) == ("idr", False)


def test_another_file_of_cameras_is_named_in_place_of_the_folder(root):
    write_cameras(root / "cameras_linear_init.npz", ring(12, distance=5))
    scene = read(root / "cameras_linear_init.npz")
    assert_same_rays(cameras_of(scene), ring(12, distance=5))
    assert scene.location == str(root / "cameras_linear_init.npz")


def test_masks_are_silhouettes_unless_the_user_says_otherwise(root):
    pixels = read_frame(read(root).frames[0])
    np.testing.assert_array_equal(pixels[..., 3] == 255, SUBJECT)
    assert not is_ignored(pixels).any()
    pixels = read_frame(read(root, alpha="unknown").frames[0])
    np.testing.assert_array_equal(is_ignored(pixels), ~SUBJECT)


def test_a_missing_image_does_not_shift_the_others(root):
    (root / "image/000000.png").unlink()
    assert_same_rays(cameras_of(read(root)), ring(12)[1:])
    (root / "image/000001.png").rename(root / "image/first.png")
    with pytest.raises(RaykilnError, match=r"12 cameras, but .*image has 11 images"):
        read(root)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"data": np.zeros(3)}, "no world_mat_0"),
        ({"world_mat_0": np.eye(3)}, "finite 3×4 or 4×4"),
        ({"world_mat_0": np.zeros((99, 99))}, "3×4 or 4×4"),
        ({"world_mat_0": np.array([print])}, "not a NumPy archive of numbers"),
        ({f"world_mat_{number}": np.ones((4, 4)) for number in range(12)}, "singular"),
    ],
)
def test_other_archives_are_refused(root, arrays, cause):
    np.savez(root / "cameras_sphere.npz", **arrays)
    with pytest.raises(RaykilnError, match=cause):
        read(root)


def test_the_skulls_centre_is_inside_every_silhouette(real_data):
    scene = read(real_data("dtu_scan65"))
    assert len(scene.frames) == 49
    for frame in scene.frames[::6]:
        x, y, _ = frame.camera.project(torch.from_numpy(scene.bounds.centre[None]))
        assert frame.inside_mask()[int(y), int(x)]
